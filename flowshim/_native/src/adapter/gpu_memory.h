// How the scheduler's adapter tells gpu_memory.cpp of the ops that are issued.
#pragma once

#include "oneflow/core/vm_layout.h"

#define ALLOCATE_BLOB "_ZN7oneflow2vm15EagerBlobObject25TryAllocateBlobBodyMemoryEPNS0_9AllocatorE"

namespace flowshim {
oneflow::Maybe<bool> stock_allocate_blob(oneflow::vm::EagerBlobObject*, oneflow::vm::Allocator*) asm(ALLOCATE_BLOB);
}

namespace flowshim::gpu {

oneflow::Maybe<void> allocate_result(oneflow::vm::EagerBlobObject& blob);
oneflow::Maybe<void> reserve_scratch(oneflow::vm::Instruction& op);
void note_release(const oneflow::vm::EagerBlobObject& blob);
// Until the GPU has done what was launched. The scheduler does not wait for that.
void synchronize(int device);

}  // namespace flowshim::gpu
