/* Preloaded into OneFlow 0.9.0. For each kernel that it looks up, this notes whether CUDA has one too. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LOOKUP "_ZN7oneflow7user_op17UserOpRegistryMgr25GetOpKernelRegistryResultERKSsRKNS0_16KernelRegContextE"
enum { BEFORE_SLOTS = 2, SLOTS = 9, DEVICE_TYPE_SLOT = 2, CUDA = 2 };
typedef void* Lookup(void* answer, void* registry, const char* const* op_name, void*** context);

static int says_cuda(void* context) { return CUDA; }

Lookup lookup __asm__(LOOKUP);
void* lookup(void* answer, void* registry, const char* const* op_name, void*** context) {
  Lookup* stock = (Lookup*)dlsym(dlopen(getenv("TWINS_LIBRARY"), RTLD_LAZY | RTLD_NOLOAD), LOOKUP);

  /* For one call, the context gets a table of virtual functions in which its device is CUDA. */
  void **own = *context, *table[BEFORE_SLOTS + SLOTS];
  memcpy(table, own - BEFORE_SLOTS, sizeof table);
  table[BEFORE_SLOTS + DEVICE_TYPE_SLOT] = (void*)says_cuda;
  uintptr_t for_cuda[8] = {0};
  *context = table + BEFORE_SLOTS;
  stock(for_cuda, registry, op_name, context);
  *context = own;

  FILE* log = fopen(getenv("TWINS_LOG"), "a");
  fprintf(log, "%s %s\n", *op_name, for_cuda[0] & 1 ? "found" : "absent"); /* the low bit tells a value from an error */
  fclose(log);
  return stock(answer, registry, op_name, context);
}
