// The CUDA runtime's devices, which look like A100s, and its streams and events. All work is done at once, so those
// have nothing to do.
#include <unistd.h>

#include <climits>
#include <cstring>
#include <utility>

#include "../simulator.h"

namespace simulator {
namespace {

// Where a property lies in CUDA 11's cudaDeviceProp, and which cudaDeviceAttr asks for it.
struct Property {
  int offset, attribute, value;
};
constexpr int kPropertiesSize = 728, kTotalMemoryOffset = 288;
constexpr Property kProperties[] = {
    {296, 8, 49152},    // shared memory for a block
    {308, 10, 32},      // warp size
    {320, 1, 1024},     // threads in a block,
    {324, 2, 1024},     //   along x,
    {328, 3, 1024},     //   y
    {332, 4, 64},       //   and z
    {336, 5, INT_MAX},  // blocks in a grid, along x,
    {340, 6, 65535},    //   y
    {344, 7, 65535},    //   and z
    {360, 75, 8},       // compute capability, major
    {364, 76, 0},       //   and minor
    {388, 16, 108},     // multiprocessors
    {624, 39, 2048},    // threads on a multiprocessor
    {640, 81, 167936},  // shared memory on a multiprocessor
    {696, 97, 166912},  // shared memory for a block that asks for more
};

const pid_t loading_process = getpid();
constexpr int kForked = 3;  // cudaErrorInitializationError

// A context takes some hundred megabytes, so it matters on which GPUs a process has one.
void needs_context() { count("context on " + std::to_string(this_thread().device)); }

int describe(char* properties) {
  memset(properties, 0, kPropertiesSize);
  strcpy(properties, "Simulated GPU");
  *(size_t*)(properties + kTotalMemoryOffset) = device_memory();
  for (const Property& property : kProperties) *(int*)(properties + property.offset) = property.value;
  return kSuccess;
}

int get_attribute(int* value, int attribute) {
  for (const Property& property : kProperties) {
    if (property.attribute == attribute) return *value = property.value, kSuccess;
  }
  fail("not simulated: device attribute " + std::to_string(attribute));
}

int set_device(int device) {
  if (getpid() != loading_process) return kForked;
  if (device < 0 || device >= device_count()) return kBadDevice;
  this_thread().device = device;
  return kSuccess;
}

int make_handle(const void** handle) { return *handle = kProperties, kSuccess; }
int succeed() { return kSuccess; }

const StandIn stand_ins[] = {
    {"cudaGetDeviceCount", +[](int* devices) { return *devices = device_count(), kSuccess; }},
    {"cudaGetDevice", +[](int* device) { return *device = this_thread().device, kSuccess; }},
    {"cudaSetDevice", set_device},
    {"cudaGetDeviceProperties", describe},
    {"cudaDeviceGetAttribute", get_attribute},
    {"cudaDeviceGetPCIBusId", +[] { return kBadDevice; }},
    {"cudaRuntimeGetVersion", +[](int* version) { return *version = 11070, kSuccess; }},
    {"cudaGetLastError", +[] { return std::exchange(this_thread().last_error, kSuccess); }},
    {"cudaPeekAtLastError", +[] { return this_thread().last_error; }},
    {"cudaDeviceSynchronize", +[] { return needs_context(), count("synchronize"), kSuccess; }},
    {"cudaStreamCreate", +[](const void** stream) { return needs_context(), make_handle(stream); }},
    {"cudaStream@(Synchronize|WaitEvent|Destroy)", succeed},
    {"cudaEventCreateWithFlags", make_handle},
    {"cudaEvent@(Record|Query|Synchronize|Destroy)", succeed},
};

}  // namespace
}  // namespace simulator
