#include "plait/formats/io.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "tests/formats/file_fixture.h"

namespace plait {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Io = FileFixture;

TEST_F(Io, ChecksEveryRead) {
  const InputFile file(put("0123456789"));
  EXPECT_EQ(file.read(7, 3), "789");
  EXPECT_EQ(file.head(100), "0123456789");
  EXPECT_EQ(refusal([&] { file.read(7, 4); }),
            "file: the file is truncated: expected 4 bytes at offset 7, but it ends at 10");
  EXPECT_THAT(refusal([&] { file.read(2, UINT64_MAX); }), HasSubstr("truncated"));
  put("01");
  EXPECT_THAT(refusal([&] { file.read(0, 5); }), HasSubstr("truncated while it was being read"));
}

TEST_F(Io, NamesWhatItCannotOpen) {
  fs::create_directory(path("folder"));
  EXPECT_EQ(refusal([&] { read_file(path()); }), "file: cannot open: No such file or directory");
  EXPECT_EQ(refusal([&] { read_file(path("folder")); }), "folder: expected a file, got a folder");
  EXPECT_EQ(refusal([&] { write_file(path("folder"), ""); }),
            "folder: cannot write: Is a directory");
  EXPECT_EQ(refusal([&] { write_file(path("a/b"), ""); }),
            "a/b: cannot write: No such file or directory");
  EXPECT_THROW(write_file(path(std::string_view("a\0b", 3)), ""), Error);
  EXPECT_THAT(listing(), ElementsAre("folder"));
}

TEST_F(Io, ReplacesOnlyOnCommit) {
  const std::string large(1 << 20, 'x');
  put("old");
  OutputFile(path()).write(large);
  EXPECT_EQ(get(), "old");

  OutputFile file(path());
  file.write("a");
  file.write(large);
  file.write("z");
  EXPECT_EQ(get(), "old");
  file.commit();
  EXPECT_TRUE(get() == "a" + large + "z");
  EXPECT_THAT(listing(), ElementsAre("file"));
}

TEST_F(Io, FailedWriteLeavesTheOldFileAlone) {
  put("old");
  rlimit usual;
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string message = refusal([&] { write_file(path(), std::string(2000, 'x')); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(message, "file: cannot write: File too large");
  EXPECT_EQ(get(), "old");
  EXPECT_THAT(listing(), ElementsAre("file"));
}

TEST_F(Io, FailedRenameLeavesNothing) {
  {
    OutputFile file(path());
    fs::create_directory(path());
    EXPECT_EQ(refusal([&] { file.commit(); }), "file: cannot write: Is a directory");
  }
  EXPECT_THAT(listing(), ElementsAre("file"));
}

TEST_F(Io, KeepsLinksAndPermissions) {
  fs::create_symlink("file", path("link"));
  write_file(path("link"), "first");
  fs::permissions(path(), fs::perms::owner_read | fs::perms::owner_write);
  write_file(path("link"), "second");
  EXPECT_TRUE(fs::is_symlink(path("link")));
  EXPECT_EQ(get(), "second");
  EXPECT_EQ(fs::status(path()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Io, WritesAndReadsAPipe) {
  ASSERT_EQ(mkfifo(path().c_str(), 0600), 0);
  const std::string bytes = std::string(1 << 20, 'x') + "end";
  const std::jthread writer([&] { write_file(path(), bytes); });
  EXPECT_TRUE(read_file(path()) == bytes);
  EXPECT_TRUE(fs::is_fifo(path()));
}

}  // namespace
}  // namespace plait
