//go:build linux && cgo

// Rebinds the functions that one loaded object imports. No other object is affected.
#define _GNU_SOURCE
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "binding.h"

static const ElfW(Phdr) *segment(const struct dl_phdr_info *object, uint32_t type) {
	for (int i = 0; i < object->dlpi_phnum; i++)
		if (object->dlpi_phdr[i].p_type == type) return &object->dlpi_phdr[i];
	return NULL;
}

// Returns 0 if the object's dynamic section has no such entry.
static uintptr_t dynamic_value(const struct dl_phdr_info *object, int tag) {
	const ElfW(Dyn) *entry = (void *)(object->dlpi_addr + segment(object, PT_DYNAMIC)->p_vaddr);
	while (entry->d_tag != tag && entry->d_tag != DT_NULL) entry++;
	return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

// Some loaders make these addresses absolute, and others leave them relative.
static const void *dynamic_table(const struct dl_phdr_info *object, int tag) {
	uintptr_t address = dynamic_value(object, tag);
	return (void *)(address < object->dlpi_addr ? object->dlpi_addr + address : address);
}

// The loader has made the whole pages of the RELRO segment read-only.
static void store(const struct dl_phdr_info *object, void **slot, void *function) {
	const ElfW(Phdr) *relro = segment(object, PT_GNU_RELRO);
	uintptr_t page_size = getpagesize(), page = (uintptr_t)slot & -page_size;
	uintptr_t start = relro ? object->dlpi_addr + relro->p_vaddr : 0, end = relro ? start + relro->p_memsz : 0;
	bool read_only = page >= (start & -page_size) && page < (end & -page_size);
	if (read_only && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) != 0) return;
	__atomic_store_n(slot, function, __ATOMIC_RELAXED);
	if (read_only) mprotect((void *)page, page_size, PROT_READ);
}

// Both kinds of relocation begin alike.
static void rebind_table(const struct dl_phdr_info *object, int table_tag, int size_tag, size_t entry_size,
			 weft_fi_resolver *resolve) {
	const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
	const char *names = dynamic_table(object, DT_STRTAB), *table = dynamic_table(object, table_tag);
	for (size_t at = 0, size = dynamic_value(object, size_tag); at < size; at += entry_size) {
		const ElfW(Rel) *relocation = (const void *)(table + at);
		size_t symbol = relocation->r_info >> (sizeof(void *) == 8 ? 32 : 8);
		if (symbol == STN_UNDEF) continue;
		void **slot = (void **)(object->dlpi_addr + relocation->r_offset);
		void *function = resolve(names + symbols[symbol].st_name, *slot);
		if (function) store(object, slot, function);
	}
}

static int find_by_base(struct dl_phdr_info *object, size_t size, void *data) {
	(void)size;
	struct dl_phdr_info *wanted = data;
	if (object->dlpi_addr != wanted->dlpi_addr) return 0;
	wanted->dlpi_phdr = object->dlpi_phdr, wanted->dlpi_phnum = object->dlpi_phnum;
	return 1;
}

void weft_fi_rebind(uintptr_t base, weft_fi_resolver *resolve) {
	struct dl_phdr_info object = {.dlpi_addr = base};
	dl_iterate_phdr(find_by_base, &object); // resolve calls the loader, so it cannot run under this lock
	size_t call_size = dynamic_value(&object, DT_PLTREL) == DT_RELA ? sizeof(ElfW(Rela)) : sizeof(ElfW(Rel));
	rebind_table(&object, DT_JMPREL, DT_PLTRELSZ, call_size, resolve);
	rebind_table(&object, DT_RELA, DT_RELASZ, sizeof(ElfW(Rela)), resolve);
	rebind_table(&object, DT_REL, DT_RELSZ, sizeof(ElfW(Rel)), resolve);
}
