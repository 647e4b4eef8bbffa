// The `plait` program: its command line, and the turning of errors into exit codes.
#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <exception>
#include <filesystem>
#include <iostream>
#include <new>
#include <ranges>

#include "plait/c/api.h"
#include "plait/core/error.h"
#include "plait/devices/device.h"
#include "tools/commands.h"
#include "tools/progress_line.h"

namespace plait::tool {
namespace {

// Decimal only, and with no wrapping round: CLI11 would read 010 as 8, and -1 as a huge unsigned.
template <typename T>
T parse_number(const std::string& flag, std::string_view text, T least) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value) ||
      value < least) {
    throw CLI::ValidationError(
        flag, cat("expected ", std::is_integral_v<T> ? "a whole number" : "a number",
                  " of at least ", least, ", got ", quote(text)));
  }
  return value;
}

CLI::Validator one_of(const std::vector<std::string>& names) {
  const auto check = [names](const std::string& given) {
    if (std::ranges::count(names, given) > 0) return std::string();
    return cat("expected one of ", join(names), ", got ", quote(given), suggestion(given, names));
  };
  return {check, join(names, "|")};
}

bool is_device(const std::string& name) {
  try {
    open_device(name);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// A variant has commas too: "vulkan:1,minimal,cpu" is two devices.
std::vector<std::string> join_variants(const std::vector<std::string>& pieces) {
  const auto has_variant = [](const std::string& name) { return name.find(':') != name.npos; };
  std::vector<std::string> names;
  for (const std::string& piece : pieces) {
    if (!names.empty() && has_variant(names.back()) && !has_variant(piece) && !is_device(piece) &&
        is_device(cat(names.back(), ',', piece))) {
      names.back() += cat(',', piece);
    } else {
      names.push_back(piece);
    }
  }
  return names;
}

// CLI11 takes a value in brackets for a list of its own, but not after a space. Gives the words
// last first, as it wants them.
std::vector<std::string> shield_literals(int argc, char** argv) {
  std::vector<std::string> words(argv + 1, argv + argc);
  for (size_t i = 0; i < words.size(); ++i) {
    const size_t open = words[i].find('[');
    if (open == std::string::npos || !words[i].ends_with(']')) continue;
    const std::string flag = open > 0 ? words[i].substr(0, open) : i > 0 ? words[i - 1] : "";
    if (flag == "-i" || flag == "--input" || flag == "--input=") words[i].insert(open, " ");
  }
  std::ranges::reverse(words);
  return words;
}

std::vector<std::string> long_options(const CLI::App& command) {
  std::vector<std::string> names;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  return names;
}

// CLI11 would list the words left over, or blame what it took in place of the option's value.
std::optional<std::string> describe_unknown_option(const CLI::App& program,
                                                   const CLI::App& command) {
  for (const std::string& word : command.remaining()) {
    if (!word.starts_with('-') || word.find_first_not_of('-') == word.npos) continue;
    const std::string name = word.substr(0, word.find('='));
    std::vector<std::string> owners;
    for (const CLI::App* other : program.get_subcommands(nullptr)) {
      if (std::ranges::count(long_options(*other), name) > 0) owners.push_back(other->get_name());
    }
    return cat(command.get_name(), " has no option ", quote(name),
               owners.empty() ? suggestion(name, long_options(command))
                              : cat("; it belongs to ", join(owners)));
  }
  return std::nullopt;
}

class CommandLine {
 public:
  CommandLine();

  Exit execute(int argc, char** argv);

 private:
  using Command = Exit (*)(const Options&);

  CLI::App& add_command(const std::string& name, Command command, const std::string& description,
                        const std::vector<std::string>& examples);
  void add_file(CLI::App& app, const std::string& name = "FILE");
  void add_json(CLI::App& app);
  void add_input_options(CLI::App& app);
  void add_run_options(CLI::App& app);
  void add_quantize_options(CLI::App& app);
  void add_cache_options(CLI::App& app);
  void add_dimension(const std::string& argument);
  void parse(int argc, char** argv);

  template <typename T, typename Target>
  CLI::Option* add_number(CLI::App& app, const std::string& flag, Target& target, T least,
                          const std::string& description) {
    const auto set = [flag, &target, least](const std::string& text) {
      target = parse_number(flag, text, least);
    };
    return app.add_option_function<std::string>(flag, set, description)
        ->type_name(std::is_integral_v<T> ? "N" : "X");
  }

  CLI::App app_{"Runs, times, checks and converts tensor graphs.", "plait"};
  Options options_;
  Command chosen_ = nullptr;
};

CommandLine::CommandLine() {
  app_.require_subcommand(1);
  app_.set_version_flag("--version", cat("plait ", plait_version()), "Print the release's number");
  app_.get_formatter()->column_width(26);
  app_.get_formatter()->enable_footer_formatting(false);
  app_.footer(
      "FILE is a .plait file, its text form or an ONNX model, told apart by content.\n"
      "The exit code is 0 for success, 1 for bad input or a failed check, and 2 for bad usage.\n"
      "`plait COMMAND --help` gives a command's options, with examples.");

  CLI::App& run = add_command(
      "run", tool::run, "Run a graph once, and print or save its outputs",
      {"examples/mlp.plait.txt --random --dim n=4", "model.onnx -i image=cat.npy -o logits.npy",
       "model.plait -i inputs.npz -o outputs.npz",
       "model.plait -i 'x=[[1, 2], [3, 4]]' -i dt=0.1"});
  add_run_options(run);
  run.add_option("-o,--output", options_.output, "Save the outputs in a .npz, or one in a .npy")
      ->type_name("FILE");

  CLI::App& bench = add_command(
      "bench", tool::bench, "Time a graph, or each of its kernels",
      {"model.onnx --random --dim batch=1", "model.plait -i inputs.npz --threads 1 --json",
       "model.onnx -i inputs.safetensors --profile --trace trace.json"});
  add_run_options(bench);
  CLI::Option* seconds =
      add_number(bench, "--seconds", options_.seconds, 0.0, "How long to measure (default: 2)");
  add_number(bench, "--runs", options_.runs, int64_t{1}, "Measure exactly this many runs")
      ->excludes(seconds);
  bench.add_flag("--profile", options_.profile,
                 "Also print each kernel's time, GFLOP/s, GB/s and source lines");
  bench
      .add_option("--trace", options_.trace, "Save a timeline of the kernels, for ui.perfetto.dev")
      ->type_name("FILE");

  CLI::App& check = add_command(
      "check", tool::check, "Compare a device with reference, and find the first node that differs",
      {"model.onnx --random --dim batch=1", "model.plait -i inputs.npz --tolerance 1e-5"});
  add_run_options(check);
  add_number(check, "--tolerance", options_.tolerance, 0.0,
             "The relative error allowed in floats (default: by dtype, 1e-3 for float32)");

  add_run_options(add_command("explain", tool::explain,
                              "Print a graph's kernels, copies and memory, and the reasons",
                              {"model.onnx", "model.onnx --dim batch=8"}));

  CLI::App& show = add_command("show", tool::show, "Print a graph as text",
                               {"model.onnx --origins", "model.plait --json"});
  add_file(show);
  show.add_flag("--full", options_.full, "Include large constants, so that the text parses back");
  show.add_flag("--origins", options_.origins, "Say where each node came from");
  add_json(show);

  CLI::App& draw =
      add_command("draw", tool::draw, "Draw a graph, with its kernels and its memory",
                  {"model.onnx -o model.html --dim batch=1", "model.plait -o model.svg",
                   "model.plait --format dot --as-written"});
  add_run_options(draw);
  draw.remove_option(draw.get_option("--json"));
  draw.add_option("-o,--output", options_.output, "A .html, .svg or .dot file (default: stdout)")
      ->type_name("FILE");
  draw.add_option("--format", options_.format, "By default that of the output's name, or else dot")
      ->check(one_of({"dot", "svg", "html"}));
  draw.add_flag("--as-written", options_.as_written,
                "Draw the graph's own ops, and compile nothing");

  CLI::App& convert =
      add_command("convert", tool::convert, "Write a graph as a .plait file or as text",
                  {"model.onnx model.plait", "model.plait model.plait.txt",
                   "model.onnx small.plait --quantize int4 -i inputs.npz"});
  add_file(convert, "IN");
  convert.add_option("OUT", options_.output, "Text if it ends in .txt, else a .plait file")
      ->type_name("")
      ->required();
  add_quantize_options(convert);

  add_json(add_command("devices", tool::list_devices, "List the devices", {"--json"}));
  add_cache_options(add_command("cache", tool::cache, "Show or clear the cache of compiled kernels",
                                {"--json", "clear"}));
}

CLI::App& CommandLine::add_command(const std::string& name, Command command,
                                   const std::string& description,
                                   const std::vector<std::string>& examples) {
  CLI::App& app = *app_.add_subcommand(name, description)->group("COMMANDS");
  app.callback([this, command] { chosen_ = command; });
  const std::string start = cat("\n  plait ", name, " ");
  app.footer(cat("EXAMPLES:", start, join(examples, start)));
  return app;
}

void CommandLine::add_file(CLI::App& app, const std::string& name) {
  app.add_option(name, options_.file, "A .plait file, its text form or an ONNX model")
      ->type_name("")
      ->required();
}

void CommandLine::add_json(CLI::App& app) {
  app.add_flag("--json", options_.json, "Print JSON, for scripts");
}

void CommandLine::add_input_options(CLI::App& app) {
  app.add_option("-i,--input", options_.inputs,
                 "A .npy, an ONNX .pb or a value such as [1,2]; or a .npz or safetensors file")
      ->option_text("[NAME=]DATA")
      ->allow_extra_args(false);
  app.add_flag("--random", options_.random,
               "Fill the other inputs: floats from -1 to 1, integers with 0 or 1");
  const auto add_dimensions = [this](const std::vector<std::string>& arguments) {
    for (const std::string& argument : arguments) add_dimension(argument);
  };
  app.add_option_function<std::vector<std::string>>("--dim", add_dimensions,
                                                    "The size of a named dimension, for --random")
      ->option_text("NAME=SIZE")
      ->allow_extra_args(false);
  add_number(app, "--seed", options_.seed, uint64_t{0}, "The seed of --random (default: 0)");
  app.add_option("--device", options_.devices,
                 "A device, or several in order of preference (default: cpu)")
      ->option_text("NAME[,NAME]")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_number(app, "--threads", options_.session.threads, 0,
             "Threads to use (default: 0, for every CPU allowed)");
}

void CommandLine::add_run_options(CLI::App& app) {
  add_file(app);
  add_input_options(app);
  app.add_flag("--strict-aliasing", options_.session.strict_aliasing,
               "Refuse a write that only the order written orders");
  app.add_flag("--require-inplace", options_.session.require_inplace,
               "Refuse a write that needs a copy");
  app.add_flag("--debug-memory", options_.session.debug_memory,
               "Reuse no memory, and poison what is dead");
  app.add_option_function<std::string>(
         "--precision",
         [this](const std::string& name) { options_.session.precision = precision_named(name); },
         "With tf32, a GPU may round float32 operands of products to 11 bits")
      ->check(one_of({"full", "tf32"}));
  add_json(app);
}

void CommandLine::add_quantize_options(CLI::App& app) {
  const auto set_bits = [this](const std::string& name) {
    if (name.size() != 4 || !name.starts_with("int") || name[3] < '2' || name[3] > '8')
      throw CLI::ValidationError("--quantize", cat("expected int2 to int8, got ", quote(name)));
    options_.quantize_bits = name[3] - '0';
  };
  CLI::Option* quantize =
      app.add_option_function<std::string>(
             "--quantize", set_bits,
             "Quantise the weights of products, and report the error. Any of int2 to int8")
          ->option_text("int4|int8");
  const size_t before = app.get_options().size();
  add_number(app, "--group-size", options_.group_size, int64_t{0},
             "How many weights share a scale (default: 32; 0 for a whole axis)");
  app.add_flag("--zero-points", options_.zero_points, "Give each group a zero point too");
  add_input_options(app);
  add_json(app);
  for (CLI::Option* option : app.get_options() | std::views::drop(before)) option->needs(quantize);
}

void CommandLine::add_cache_options(CLI::App& app) {
  const auto set_action = [this](const std::string& action) {
    if (action != "show" && action != "clear") {
      throw CLI::ValidationError(cat("expected show or clear, got ", quote(action),
                                     suggestion(action, {"show", "clear"})));
    }
    options_.clear = action == "clear";
  };
  CLI::Option* action =
      app.add_option_function<std::string>("ACTION", set_action, "show (the default) or clear")
          ->type_name("");
  app.add_flag("--clear", options_.clear, "The same as clear")->excludes(action);
  add_json(app);
  app.footer(app.get_footer() +
             "\n\nPLAIT_CACHE_DIR moves the cache, and PLAIT_CACHE_LIMIT=2G sets its limit.");
}

void CommandLine::add_dimension(const std::string& argument) {
  const size_t equals = argument.rfind('=');
  if (equals == std::string::npos || equals == 0) {
    throw CLI::ValidationError("--dim", cat("expected NAME=SIZE, got ", quote(argument)));
  }
  const std::string name = argument.substr(0, equals);
  const auto size = parse_number<int64_t>("--dim " + name, argument.substr(equals + 1), 0);
  if (!options_.dims.emplace(name, size).second) {
    throw CLI::ValidationError("--dim", cat(quote(name), " is given twice"));
  }
}

void CommandLine::parse(int argc, char** argv) {
  // CLI11 would say only that a command is required.
  std::vector<std::string> names;
  for (const CLI::App* command : app_.get_subcommands(nullptr))
    names.push_back(command->get_name());
  const std::string first = argc > 1 ? argv[1] : "";
  if (first == "help") {
    std::vector<std::string> reversed = {"--help"};
    if (argc > 2) reversed.emplace_back(argv[2]);
    app_.parse(reversed);
  }
  if (first != "-h" && first != "--help" && first != "--version" &&
      std::ranges::find(names, first) == names.end()) {
    throw CLI::ValidationError(
        cat("expected a command (", join(names), ")",
            argc > 1 ? cat(", got ", quote(first), suggestion(first, names)) : ""));
  }
  app_.parse(shield_literals(argc, argv));
  for (std::string& input : options_.inputs) {
    if (input.starts_with(" [")) input.erase(0, 1);
  }
  options_.devices = join_variants(options_.devices);
}

Exit CommandLine::execute(int argc, char** argv) {
  try {
    parse(argc, argv);
  } catch (const CLI::Success& help) {
    app_.exit(help);
    return Exit::kSuccess;
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> given = app_.get_subcommands();
    const std::optional<std::string> unknown =
        given.empty() ? std::nullopt : describe_unknown_option(app_, *given[0]);
    std::cerr << "plait: " << unknown.value_or(error.what()) << "\nRun `plait "
              << (given.empty() ? "" : given[0]->get_name() + " ") << "--help` for usage.\n";
    return Exit::kUsage;
  }
  watch_progress();
  for (const std::string& written : {options_.output, options_.trace}) {
    std::error_code absent;
    if (chosen_ != tool::convert && std::filesystem::equivalent(written, options_.file, absent))
      fail(ErrorKind::kValue, quote(written), " is the graph's own file, and would be overwritten");
  }
  const Exit exit = chosen_(options_);
  if (!std::cout.flush()) fail(ErrorKind::kFile, "cannot write to standard output");
  return exit;
}

}  // namespace
}  // namespace plait::tool

int main(int argc, char** argv) {
  try {
    return static_cast<int>(plait::tool::CommandLine().execute(argc, argv));
  } catch (const std::bad_alloc&) {
    std::cerr << "plait: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "plait: " << error.what() << '\n';
  }
  return static_cast<int>(plait::tool::Exit::kFailure);
}
