#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/descriptor.hpp"

namespace hone {

struct Command {
  std::filesystem::path program;  // Run as it is: no shell, and no search of PATH.
  std::vector<std::string> arguments;
  std::vector<std::string> hidden_variables;  // The child gets the rest of the environment.
  std::vector<std::string> added_variables;   // Each "NAME=value", for a name that is not set.
  std::vector<int> ignored_signals;           // Ignored from its first instruction on.
};

struct ExitStatus {
  int code = 0;
  int signal = 0;  // 0 if it exited by itself.

  // "exited with status 3", "was killed by SIGSEGV".
  std::string describe() const;
};

// The status of a child whose program, or one of its libraries, could not be loaded.
inline constexpr int exit_cannot_run = 127;

// A child process. It reads nothing, writes its standard output and error to one pipe, and holds one end of a socket
// pair as descriptor 3. It is killed when this object goes, or the thread that made it.
class Subprocess {
 public:
  explicit Subprocess(const Command& command);
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  pid_t pid() const { return pid_; }
  // This side of the socket pair and of the pipe. Neither blocks.
  int channel() const { return channel_.number(); }
  int output() const { return output_.number(); }

  void kill();
  ExitStatus wait();

 private:
  Descriptor channel_;
  Descriptor output_;
  pid_t pid_ = -1;
  std::optional<ExitStatus> status_;
};

}  // namespace hone
