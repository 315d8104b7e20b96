// Puts the kernels into OneFlow's registries, for the CPU only. Every op that OneFlow runs then uses them: eager calls,
// its autograd, and nn.Graph.
#pragma once

namespace flowshim {

void register_primitives();
void register_kernels();

}  // namespace flowshim
