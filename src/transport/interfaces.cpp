#include "transport/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <boost/algorithm/string/predicate.hpp>

#include <algorithm>
#include <array>
#include <climits>

#include "base/error.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mvd::core {
namespace {

constexpr const char* kInterfaceVariable = "MVD_INTERFACE";

std::string numeric_host(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
              text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::string machine_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace

std::vector<std::string> network_addresses() {
  const std::string wanted = environment(kInterfaceVariable);
  ifaddrs* interfaces = nullptr;
  checked(getifaddrs(&interfaces), "list the network interfaces");
  const ScopeExit free_interfaces([&] { freeifaddrs(interfaces); });
  std::vector<std::string> own;
  std::vector<std::string> idle;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* each = interfaces; each != nullptr; each = each->ifa_next) {
      if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != family ||
          (each->ifa_flags & IFF_UP) == 0)
        continue;
      const std::string host = numeric_host(each->ifa_addr);
      const bool is_fit =
          wanted.empty() ? (each->ifa_flags & IFF_LOOPBACK) == 0 : wanted == each->ifa_name;
      if (!is_fit || host.find('%') != std::string::npos) continue;  // or it is link-local
      // A link that works may be said to be running only a second later.
      ((each->ifa_flags & IFF_RUNNING) != 0 ? own : idle).push_back(host);
    }
  }
  own.insert(own.end(), idle.begin(), idle.end());
  return own;
}

std::string address_for_others() {
  const std::vector<std::string> own = network_addresses();
  if (own.empty()) {
    const std::string wanted = environment(kInterfaceVariable);
    fail(MVD_UNAVAILABLE, "this machine has no network address{}",
         wanted.empty() ? "" : " on MVD_INTERFACE " + shown_text(wanted));
  }
  addrinfo* named = nullptr;
  if (own.size() == 1 || getaddrinfo(machine_name().c_str(), nullptr, nullptr, &named) != 0)
    return own.front();
  const ScopeExit free_named([&] { freeaddrinfo(named); });
  for (const addrinfo* each = named; each != nullptr; each = each->ai_next) {
    if (std::ranges::count(own, numeric_host(each->ai_addr)) > 0)
      return numeric_host(each->ai_addr);
  }
  return own.front();
}

bool is_own_name(const std::string& host) {
  const auto first_label = [](const std::string& name) { return name.substr(0, name.find('.')); };
  const std::string own = first_label(machine_name());
  return own != "localhost" && boost::algorithm::iequals(first_label(host), own);
}

}  // namespace mvd::core
