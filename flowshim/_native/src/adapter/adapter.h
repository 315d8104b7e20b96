// What the plugin changes in OneFlow.
#pragma once

namespace flowshim {

// These two put the kernels into OneFlow's registries, for the CPU only. Every op that OneFlow runs then uses them.
void register_primitives();
void register_kernels();

void intern_layouts_on_demand();

// Gives OneFlow's CPU ops the kernels' allocator and, if `runs_inline`, runs them on the thread that issues them.
void take_over_host_stream(bool runs_inline);
// A dependence is what OneFlow orders the accesses to one block of memory by.
void wait_for_scheduler(const void* dependence);
void forget_dependence(const void* dependence);

// Makes the calls that OneFlow's libraries make to this exported function arrive at `replacement`.
void intercept(const char* symbol, void* replacement);
void replace_word(void** place, void* value);  // in memory that may be read-only

}  // namespace flowshim
