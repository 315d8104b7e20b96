// Puts the stand-ins into OneFlow. The CUDA runtime is linked statically and not exported, but the library's symbol
// table still names its functions: each gets a jump at its start. Calls through the PLT are redirected in the GOT.
#include <dlfcn.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <string_view>

#include "../simulator.h"

namespace simulator {
namespace {

struct Replacement {
  void* function;
  void** original;
};

struct Tables {
  std::map<std::string_view, Replacement> by_name;
  std::multimap<size_t, std::pair<const char*, Replacement>, std::greater<>> patterns_by_length;
};

Tables& tables() {
  static Tables made;
  return made;
}

const Replacement* replacement_for(const char* symbol) {
  if (auto found = tables().by_name.find(symbol); found != tables().by_name.end()) return &found->second;
  for (const auto& [length, entry] : tables().patterns_by_length) {
    if (*entry.first == *symbol && !fnmatch(entry.first, symbol, FNM_EXTMATCH)) return &entry.second;
  }
  return nullptr;
}

void overwrite(char* at, const void* bytes, size_t size, int access) {
  auto* page = (char*)(uintptr_t(at) & -uintptr_t(getpagesize()));
  if (mprotect(page, at + size - page, access)) fail("cannot patch OneFlow's library");
  memcpy(at, bytes, size);
}

// A library's file, and where it is loaded.
struct Library {
  char *file, *base;

  const Elf64_Shdr& section(size_t index) const { return ((Elf64_Shdr*)(file + ((Elf64_Ehdr*)file)->e_shoff))[index]; }
  const char* name(const Elf64_Shdr& table, const Elf64_Sym& symbol) const {
    return file + section(table.sh_link).sh_offset + symbol.st_name;
  }

  void patch_definitions(const Elf64_Shdr& table) const {
    auto* symbols = (Elf64_Sym*)(file + table.sh_offset);
    for (auto* symbol = symbols; symbol < symbols + table.sh_size / sizeof *symbols; ++symbol) {
      if (!symbol->st_value || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) continue;
      const Replacement* found = replacement_for(name(table, *symbol));
      if (!found || found->original) continue;
      unsigned char jump[12] = {0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xe0};  // movabs $target, %rax; jmp *%rax
      memcpy(jump + 2, &found->function, 8);
      overwrite(base + symbol->st_value, jump, sizeof jump, PROT_READ | PROT_WRITE | PROT_EXEC);
    }
  }

  void patch_calls(const Elf64_Shdr& relocations) const {
    const Elf64_Shdr& table = section(relocations.sh_link);
    auto* slots = (Elf64_Rela*)(file + relocations.sh_offset);
    for (auto* slot = slots; slot < slots + relocations.sh_size / sizeof *slots; ++slot) {
      if (ELF64_R_TYPE(slot->r_info) != R_X86_64_JUMP_SLOT) continue;
      const char* symbol = name(table, ((Elf64_Sym*)(file + table.sh_offset))[ELF64_R_SYM(slot->r_info)]);
      const Replacement* found = replacement_for(symbol);
      if (!found) continue;
      if (found->original) *found->original = dlsym(RTLD_NEXT, symbol);
      overwrite(base + slot->r_offset, &found->function, 8, PROT_READ | PROT_WRITE);
    }
  }
};

int patch(dl_phdr_info* loaded, size_t, void*) {
  if (!strstr(loaded->dlpi_name, "/liboneflow-") && !strstr(loaded->dlpi_name, "/_oneflow_internal.")) return 0;
  int descriptor = open(loaded->dlpi_name, O_RDONLY);
  size_t size = lseek(descriptor, 0, SEEK_END);
  Library library{(char*)mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0), (char*)loaded->dlpi_addr};
  if (library.file == MAP_FAILED) fail("cannot read OneFlow's library");
  for (size_t i = 0; i < ((Elf64_Ehdr*)library.file)->e_shnum; ++i) {
    if (library.section(i).sh_type == SHT_SYMTAB) library.patch_definitions(library.section(i));
    if (library.section(i).sh_type == SHT_RELA) library.patch_calls(library.section(i));
  }
  munmap(library.file, size), close(descriptor);
  return 0;
}

}  // namespace

void StandIn::add(const char* symbol, void* replacement, void** original) {
  if (strpbrk(symbol, "*?([")) {
    tables().patterns_by_length.insert({strlen(symbol), {symbol, {replacement, original}}});
  } else if (!tables().by_name.insert({symbol, {replacement, original}}).second) {
    fail(std::string("two stand-ins for ") + symbol);
  }
}

// To be called once, before OneFlow's extension module is imported.
SIMULATOR_EXPORT void simulated_cuda_install() { dl_iterate_phdr(patch, nullptr); }

}  // namespace simulator
