#include <sched.h>
#include <sys/mount.h>

#include <fstream>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

class Doctor : public Sandbox {
 protected:
  static Json finding(const std::string& check, const std::function<void()>& prepare = nullptr) {
    const Outcome outcome = run_mvd({"doctor", "--json"}, prepare);
    Json found;
    bool is_well = true;
    for (const Json& entry : Json::parse(outcome.out)) {
      EXPECT_EQ(entry["ok"], entry["remedy"].is_null());
      is_well &= entry["ok"].get<bool>();
      if (entry["check"] == check) found = entry;
    }
    EXPECT_TRUE(ended(outcome, is_well ? 0 : 1));
    return found;
  }

  // For a child: each folder becomes an empty one, and then gets its files.
  static auto with_files(const Words& folders, const std::map<std::string, std::string>& files,
                         const char* options = "size=8m") {
    return [=] {
      if (!enter_namespaces(CLONE_NEWNS)) _exit(9);
      for (const std::string& folder : folders) {
        if (mount("none", folder.c_str(), "tmpfs", 0, options) != 0) _exit(9);
      }
      for (const auto& [name, text] : files) {
        std::filesystem::create_directories(std::filesystem::path(name).parent_path());
        std::ofstream(name) << text;
      }
    };
  }
  static bool can_mount() { return Child(with_files({"/dev/shm"}, {})).wait() == 0; }
};

TEST_F(Doctor, NamesWhatItChecksAndStartsNoDaemon) {
  const std::string text = run_mvd({"doctor"}).out;
  for (const char* part :
       {"/dev/shm", "available", "node ", "huge pages", "logout", "SIMD", "BLIS"})
    EXPECT_THAT(text, HasSubstr(part));
  EXPECT_FALSE(std::filesystem::exists(socket()));
  imagine_machine();
  EXPECT_THAT(finding("topology")["remedy"], HasSubstr("HWLOC_SYNTHETIC"));
}

TEST_F(Doctor, ASmallDevShmIsAProblemUnlessMemfdIsUsed) {
  if (!can_mount()) GTEST_SKIP() << "namespaces are not allowed here";
  const Json small = finding("shared memory", with_files({"/dev/shm"}, {}));
  EXPECT_THAT(small["finding"], HasSubstr("8.0 MiB"));
  EXPECT_THAT(small["remedy"], HasSubstr("--shm-size"));
  setenv("MVD_BACKING", "memfd", 1);
  EXPECT_EQ(finding("shared memory", with_files({"/dev/shm"}, {}))["ok"], true);
}

TEST_F(Doctor, FindsACgroupsLimits) {
  if (!can_mount()) GTEST_SKIP() << "namespaces are not allowed here";
  const auto limited =
      with_files({"/sys/fs/cgroup"}, {{"/sys/fs/cgroup/memory.max", "104857600"},
                                      {"/sys/fs/cgroup/memory.current", "0"},
                                      {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "104857600"},
                                      {"/sys/fs/cgroup/memory/memory.usage_in_bytes", "0"}});
  const Json memory = finding("memory", limited);
  EXPECT_THAT(memory["finding"], HasSubstr("100.0 MiB"));
  EXPECT_THAT(memory["remedy"], HasSubstr("MemoryMax"));
}

TEST_F(Doctor, ReadsWhatSystemdDoesAtLogout) {
  if (!can_mount()) GTEST_SKIP() << "namespaces are not allowed here";
  const auto logout_with = [](const std::string& first, const std::string& last) {
    return finding("logout", with_files({"/run"}, {{"/run/systemd/system/x", ""},
                                                   {"/run/systemd/logind.conf.d/zy.conf", first},
                                                   {"/run/systemd/logind.conf.d/zz.conf", last}}));
  };
  if (logout_with("", "")["finding"].get<std::string>().find("lingers") != std::string::npos)
    GTEST_SKIP() << "this user lingers";
  const std::string spared = "[Login]\nKillUserProcesses=no\n";
  EXPECT_THAT(logout_with(spared + "RemoveIPC=yes", "#RemoveIPC=no")["finding"],
              HasSubstr("RemoveIPC empties"));
  EXPECT_EQ(logout_with("RemoveIPC=yes", spared + "RemoveIPC = No\r\n")["finding"],
            "RemoveIPC is off");
  EXPECT_THAT(logout_with(spared, "KillUserProcesses=yes")["remedy"], HasSubstr("enable-linger"));
}

}  // namespace
}  // namespace mvd::test
