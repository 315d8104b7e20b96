// OneFlow reaches its own exported functions through the dynamic linker's tables, so one word redirects each.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>
#include <string>

#include "adapter.h"

namespace flowshim {
namespace {

struct Request {
  const char* symbol;
  void* replacement;  // if null, nothing is changed
  int patched = 0;
  void* target = nullptr;
};

// Until the first call, a slot points back into its own library, at code that would overwrite the slot.
void* target_of(void* slot, const dl_phdr_info& library, const char* symbol) {
  Dl_info found;
  if (!dladdr(slot, &found) || found.dli_fbase != reinterpret_cast<void*>(library.dlpi_addr)) return slot;
  return dlsym(dlopen(library.dlpi_name, RTLD_LAZY | RTLD_NOLOAD), symbol);
}

int patch_library(dl_phdr_info* library, size_t, void* data) {
  if (!std::strstr(library->dlpi_name, "/liboneflow-") && !std::strstr(library->dlpi_name, "/_oneflow_internal."))
    return 0;
  Request& request = *static_cast<Request*>(data);
  ElfW(Addr) entries[DT_NUM] = {};
  for (int i = 0; i < library->dlpi_phnum; ++i) {
    if (library->dlpi_phdr[i].p_type != PT_DYNAMIC) continue;
    auto* entry = reinterpret_cast<const ElfW(Dyn)*>(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr);
    for (; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag < DT_NUM) entries[entry->d_tag] = entry->d_un.d_ptr;
    }
  }
  auto* symbols = reinterpret_cast<const ElfW(Sym)*>(entries[DT_SYMTAB]);
  auto* names = reinterpret_cast<const char*>(entries[DT_STRTAB]);
  auto* calls = reinterpret_cast<const ElfW(Rela)*>(entries[DT_JMPREL]);
  for (size_t i = 0; i < entries[DT_PLTRELSZ] / sizeof(*calls); ++i) {
    if (std::strcmp(names + symbols[ELF64_R_SYM(calls[i].r_info)].st_name, request.symbol) != 0) continue;
    auto** slot = reinterpret_cast<void**>(library->dlpi_addr + calls[i].r_offset);
    if (request.replacement) {
      replace_word(slot, request.replacement);
    } else {
      request.target = target_of(*slot, *library, request.symbol);
    }
    ++request.patched;
  }
  return 0;
}

}  // namespace

void replace_word(void** place, void* value) {
  uintptr_t page = sysconf(_SC_PAGESIZE);
  if (mprotect(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(place) & -page), page, PROT_READ | PROT_WRITE) != 0)
    throw std::runtime_error("OneFlow's tables of functions cannot be written to");
  *place = value;
}

void intercept(const char* symbol, void* replacement) {
  Request request{symbol, replacement};
  dl_iterate_phdr(patch_library, &request);
  if (!request.patched) throw std::runtime_error(std::string("OneFlow does not call ") + symbol);
}

void* called_as(const char* symbol) {
  Request request{symbol, nullptr};
  dl_iterate_phdr(patch_library, &request);
  if (!request.target) throw std::runtime_error(std::string("OneFlow does not call ") + symbol);
  return request.target;
}

}  // namespace flowshim
