// How other machines reach this one.
#pragma once

#include <string>
#include <vector>

namespace mvd::core {

// Those of MVD_INTERFACE, or else of every interface that is up and no loopback. Running ones come
// first, and of those IPv4.
std::vector<std::string> network_addresses();

// Of those, the one that the machine's name stands for, or the first. Throws if there is none.
std::string address_for_others();

// With or without its domain.
bool is_own_name(const std::string& host);

}  // namespace mvd::core
