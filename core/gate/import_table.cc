#include "core/gate/import_table.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <span>

namespace gpukeeper {
namespace {

uintptr_t PageStart(uintptr_t address) { return address - address % getpagesize(); }

std::span<const Elf64_Phdr> SegmentsOf(const link_map& library) {
  struct Search {
    Elf64_Addr base;
    std::span<const Elf64_Phdr> segments;
  } search{library.l_addr};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        auto& search = *static_cast<Search*>(data);
        if (info->dlpi_addr == search.base) search.segments = {info->dlpi_phdr, info->dlpi_phnum};
        return static_cast<int>(!search.segments.empty());
      },
      &search);
  return search.segments;
}

}  // namespace

std::optional<ImportTable> ImportTable::Of(const char* path) {
  void* handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  link_map* library = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&library)) != 0)
    return std::nullopt;

  ImportTable imports;
  imports.start_ = library->l_addr;
  for (const Elf64_Phdr& segment : SegmentsOf(*library)) {
    const uintptr_t start = library->l_addr + segment.p_vaddr;
    if (segment.p_type == PT_LOAD) imports.end_ = std::max(imports.end_, start + segment.p_memsz);
    if (segment.p_type == PT_GNU_RELRO) {
      imports.read_only_start_ = PageStart(start);
      imports.read_only_end_ = PageStart(start + segment.p_memsz);
    }
  }

  // glibc has already added the library's base to the addresses among these.
  std::map<Elf64_Sxword, Elf64_Xword> dynamic;
  for (const Elf64_Dyn* entry = library->l_ld; entry->d_tag != DT_NULL; ++entry)
    dynamic[entry->d_tag] = entry->d_un.d_val;
  if (!imports.Contains(dynamic[DT_SYMTAB])) return std::nullopt;
  const auto* symbols = reinterpret_cast<const Elf64_Sym*>(dynamic[DT_SYMTAB]);
  const auto* names = reinterpret_cast<const char*>(dynamic[DT_STRTAB]);
  for (const auto& [table, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
    const std::span relocations(reinterpret_cast<const Elf64_Rela*>(dynamic[table]),
                                dynamic[size] / sizeof(Elf64_Rela));
    for (const Elf64_Rela& relocation : relocations) {
      const auto type = ELF64_R_TYPE(relocation.r_info);
      if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) continue;
      imports.entries_.push_back({names + symbols[ELF64_R_SYM(relocation.r_info)].st_name,
                                  reinterpret_cast<void**>(library->l_addr + relocation.r_offset),
                                  type == R_X86_64_JUMP_SLOT});
    }
  }
  return imports;
}

void* ImportTable::Target(const char* name) const {
  const auto entry = std::ranges::find(entries_, name, &Entry::name);
  if (entry == entries_.end()) return nullptr;
  // Until its first use a lazy entry points at the library's own stub, which would overwrite a
  // hook.
  void* bound = std::atomic_ref(*entry->slot);
  return entry->is_lazy && Contains(reinterpret_cast<uintptr_t>(bound)) ? dlsym(RTLD_DEFAULT, name)
                                                                        : bound;
}

bool ImportTable::Rebind(std::string_view name, void* function) const {
  for (const Entry& entry : entries_) {
    if (entry.name != name) continue;
    const auto address = reinterpret_cast<uintptr_t>(entry.slot);
    auto* page = reinterpret_cast<void*>(PageStart(address));
    const bool read_only = address >= read_only_start_ && address < read_only_end_;
    if (read_only && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return false;
    std::atomic_ref(*entry.slot) = function;
    if (read_only) mprotect(page, 1, PROT_READ);
  }
  return std::ranges::contains(entries_, name, &Entry::name);
}

}  // namespace gpukeeper
