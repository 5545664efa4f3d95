// The frame of an example that runs as the ranks of a job.
#pragma once

#include <unistd.h>
#include <mvd/mvd.hpp>

#include <CLI/CLI.hpp>

#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <optional>

namespace examples {

// A flag for a number from `least` to `most`, whose default is what `value` holds.
template <class Number>
void add_number(CLI::App& app, const char* flag, Number& value, double least, double most,
                const char* meaning) {
  app.add_option(flag, value, meaning)
      ->transform([](std::string number) {  // CLI11 would read 010 as octal
        while (number.size() > 1 && number[0] == '0' && std::isdigit(number[1] & 0xff) != 0)
          number.erase(0, 1);
        return number;
      })
      ->check(CLI::Range(static_cast<Number>(least), static_cast<Number>(most)).description(""))
      ->capture_default_str();
}

// Throws, before any work is done, if a table could not be saved as --out asks.
inline void check_table_file(const std::string& path, std::initializer_list<std::string> inputs) {
  for (const std::string& input : inputs) {
    if (std::error_code absent; std::filesystem::equivalent(input, path, absent))
      throw std::runtime_error("--out names one of the input files");
  }
  const std::filesystem::path out = std::filesystem::absolute(path);
  if (out.extension() != ".npy" && out.extension() != ".safetensors" && out.extension() != ".mtx")
    throw std::runtime_error("--out must end in .npy, .safetensors or .mtx");
  if (access(out.parent_path().c_str(), W_OK) != 0)
    throw std::runtime_error("cannot write in the folder of " + path);
}

// Reads the flags that `declare` adds, joins the job, and calls `work`. Returns the exit code.
inline int run_worker(const char* name, const char* purpose, int argc, char** argv,
                      const std::function<void(CLI::App&)>& declare,
                      const std::function<void(const mvd::Session&, const mvd::Group&)>& work) {
  // Outside the try block, so that a failing rank gives its reason before the others stop the job.
  std::optional<mvd::Group> group;
  try {
    CLI::App app(purpose, name);
    declare(app);
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? 0 : 2;
    }
    const mvd::Session session = mvd::connect();
    group = session.join();
    work(session, *group);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name, error.what());
    std::exit(1);  // without leaving the group, so that no rank goes on as if we had finished
  }
}

}  // namespace examples
