#include "plait/devices/disk_cache.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <fstream>
#include <thread>
#include <vector>

#include "tests/devices/scoped_environment.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

class DiskCache : public ::testing::Test {
 protected:
  fs::path folder() const { return cache_.root() / "kernels"; }
  fs::path entry(std::string_view key) const { return folder() / cache_entry_name(key); }

  ScopedCache cache_;
};

TEST_F(DiskCache, GivesBackWhatWasPutInPrivateFiles) {
  const std::string bytes("a\0b\xff", 4);
  EXPECT_EQ(cache_get("../key"), std::nullopt);
  cache_put("../key", bytes);
  cache_put("empty", "");
  EXPECT_EQ(cache_get("../key"), bytes);
  EXPECT_EQ(cache_get("empty"), "");
  EXPECT_EQ(fs::status(folder()).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(entry("empty")).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(DiskCache, FollowsTheEnvironment) {
  const ScopedVariable unset("PLAIT_CACHE_DIR", std::nullopt), home("HOME", cache_.root());
  const ScopedVariable relative("XDG_CACHE_HOME", "relative");
  cache_put("key", "bytes");
  EXPECT_TRUE(fs::exists(cache_.root() / ".cache/plait/kernels" / cache_entry_name("key")));
  const ScopedVariable absolute("XDG_CACHE_HOME", cache_.root() / ".cache");
  const ScopedVariable no_home("HOME", std::nullopt);
  EXPECT_EQ(cache_get("key"), "bytes");
  const ScopedVariable disabled("PLAIT_CACHE_DIR", "");
  cache_put("key", "bytes");
  EXPECT_EQ(cache_get("key"), std::nullopt);
}

TEST_F(DiskCache, MissesAnEntryThatIsCutOrChangedAnywhere) {
  cache_put("key", "some code");
  for (size_t position = 0, size = fs::file_size(entry("key")); position < size; ++position) {
    std::fstream(entry("key")).seekp(static_cast<std::streamoff>(position)).put('#');
    EXPECT_EQ(cache_get("key"), std::nullopt);
    cache_put("key", "some code");
    fs::resize_file(entry("key"), position);
    EXPECT_EQ(cache_get("key"), std::nullopt);
    cache_put("key", "some code");
    EXPECT_EQ(cache_get("key"), "some code");
  }
  fs::rename(entry("key"), entry("other"));
  EXPECT_EQ(cache_get("other"), std::nullopt);
}

TEST_F(DiskCache, TrustsNothingThatOthersCanWrite) {
  cache_put("key", "code");
  for (const fs::path& path : {folder(), entry("key")}) {
    for (const fs::perms shared : {fs::perms::group_write, fs::perms::others_write}) {
      fs::permissions(path, shared, fs::perm_options::add);
      EXPECT_EQ(cache_get("key"), std::nullopt);
      fs::permissions(path, shared, fs::perm_options::remove);
      EXPECT_EQ(cache_get("key"), "code");
    }
  }
}

TEST_F(DiskCache, MissesWhereSomethingElseStandsInTheWay) {
  std::ofstream(folder()) << "a file";
  cache_put("key", "code");
  EXPECT_EQ(cache_get("key"), std::nullopt);
  fs::remove(folder());

  cache_put("link", "code");
  fs::rename(entry("link"), cache_.root() / "moved");
  fs::create_symlink(cache_.root() / "moved", entry("link"));
  ASSERT_EQ(mkfifo(entry("pipe").c_str(), S_IRWXU), 0);
  fs::create_directory(entry("folder"));
  cache_put("folder", "code");
  for (const char* key : {"link", "pipe", "folder"}) EXPECT_EQ(cache_get(key), std::nullopt);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder()), {}), 3) << "a draft was left behind";
}

TEST_F(DiskCache, ShowsReadersWholeEntriesWhileOthersWrite) {
  const std::string a(50000, 'a'), b(70000, 'b');
  std::vector<std::jthread> threads;
  for (const std::string* bytes : {&a, &b, &a}) {
    threads.emplace_back([&, bytes] {
      for (int round = 0; round < 30; ++round) {
        cache_put("key", *bytes);
        const std::optional<std::string> found = cache_get("key");
        EXPECT_TRUE(found == a || found == b);
      }
    });
  }
}

TEST_F(DiskCache, TrimsTheOldestEntriesAndNoOtherFile) {
  for (const char* key : {"new", "old"}) cache_put(key, "code");
  fs::last_write_time(entry("old"), fs::last_write_time(entry("old")) - std::chrono::hours(1));
  std::ofstream(folder() / "notes") << "mine";
  cache_trim(4096);  // Each takes a block.
  EXPECT_EQ(cache_get("old"), std::nullopt);
  EXPECT_EQ(cache_get("new"), "code");
  cache_trim(0);
  EXPECT_EQ(cache_get("new"), std::nullopt);
  EXPECT_TRUE(fs::exists(folder() / "notes"));
}

TEST(BuildId, TellsLibrariesApart) {
  static const char kInThisProgram = 0;
  const std::string library = build_id(reinterpret_cast<const void*>(&cache_get));
  EXPECT_THAT(library, ::testing::MatchesRegex("[0-9a-f]{40}"));
  EXPECT_EQ(library, build_id(reinterpret_cast<const void*>(&cache_put)));
  EXPECT_NE(library, build_id(&kInThisProgram));
  EXPECT_EQ(build_id(nullptr), "");
}

}  // namespace
}  // namespace plait
