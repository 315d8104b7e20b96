// Finds a launch's twin by the name of the kernel's host stub.
#include <cxxabi.h>
#include <dlfcn.h>

#include <map>
#include <mutex>

#include "../kernel_twin.h"

namespace simulator {
namespace {

using Compute = void (*)(const Launch&);

auto& twins() {
  static auto& by_name = *new std::map<std::string, Compute>;
  return by_name;
}

struct Found {
  Compute compute = nullptr;
  std::vector<std::string> types;
};

void erase_all(std::string& text, const std::string& part) {
  for (size_t at; (at = text.find(part)) != std::string::npos;) text.erase(at, part.size());
}

Found find(const void* stub) {
  Dl_info symbol;
  char* readable = dladdr(stub, &symbol) && symbol.dli_sname ? abi::__cxa_demangle(symbol.dli_sname, 0, 0, 0) : nullptr;
  if (!readable) return {};
  std::string text = readable;
  free(readable);
  for (const char* noise : {"(anonymous namespace)::", "oneflow::", "void "}) erase_all(text, noise);
  size_t end = text.find_first_of("<(");
  auto twin = twins().find(text.substr(0, end));
  if (twin == twins().end()) return {};
  Found found{twin->second};
  while (text[end] == '<' || text[end] == ',') {
    size_t start = text.find_first_not_of(' ', end + 1);
    end = text.find_first_of(",>", start);
    found.types.push_back(text.substr(start, end - start));
  }
  return found;
}

const std::map<std::string, Dtype> kDtypes = {
    {"float", Dtype::kFloat},          {"signed char", Dtype::kInt8},
    {"unsigned char", Dtype::kUInt8},  {"int", Dtype::kInt32},
    {"unsigned int", Dtype::kUInt32},  {"long", Dtype::kInt64},
    {"unsigned long", Dtype::kUInt64}, {"unsigned long long", Dtype::kUInt64},
};

}  // namespace

Array Launch::array_at(void* data, int index) const {
  auto found = kDtypes.find(type(index));
  if (found == kDtypes.end()) fail("not simulated: a kernel on " + type(index));
  Array array{on_host(data), found->second};
  array.span = INT64_MAX;
  return array;
}

size_t Launch::size_of(int index) const {
  return type(index) == "uint4" || type(index) == "ulonglong2" ? 16 : array_at(nullptr, index).item_size();
}

KernelTwin::KernelTwin(const std::string& name, Compute compute) {
  if (!twins().emplace(name, compute).second) fail("two twins for " + name);
}

bool KernelTwin::run(const void* stub, void** arguments) {
  static std::mutex lock;
  static auto& by_stub = *new std::map<const void*, Found>;
  std::lock_guard<std::mutex> hold(lock);
  auto [entry, is_new] = by_stub.try_emplace(stub);
  if (is_new) entry->second = find(stub);
  const Found& found = entry->second;
  if (found.compute) found.compute(Launch(found.types, arguments));
  return found.compute;
}

}  // namespace simulator
