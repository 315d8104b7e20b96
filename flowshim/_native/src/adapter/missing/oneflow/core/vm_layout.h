#pragma once

#include "oneflow/core/common/maybe.h"
#include "oneflow/core/common/stream_type.h"
#include "oneflow/core/eager/eager_blob_object.h"

namespace oneflow {
namespace vm {

// OneFlow makes and destroys all of these but the allocator. Only their leading members are declared.
class Allocator {
 public:
  virtual ~Allocator() = default;
  virtual Maybe<void> Allocate(char** memory, size_t bytes) = 0;
  virtual void Deallocate(char* memory, size_t bytes) = 0;
  virtual void DeviceReset() = 0;
};

class StreamPolicy {
 public:
  virtual ~StreamPolicy();
  virtual void* stream();
  virtual Allocator* allocator();
};

class Stream {
 public:
  void* references[2];
  void* thread;
  Symbol<Device> device;
  StreamType type;
  std::shared_ptr<StreamPolicy> policy;
};

class InstructionPolicy {
 public:
  virtual ~InstructionPolicy();
  virtual bool Prescheduleable(const Stream*, const Stream*) const;
  virtual const std::vector<Dependence*>& reads() const;
  virtual const std::vector<Dependence*>& writes() const;
};

class ReleasePolicy : public InstructionPolicy {
 public:
  Dependence* previous_on_stream;
  std::shared_ptr<EagerBlobObject> blob;
};

// A ring, of which a list is itself one link.
struct Link {
  Link *previous, *next;
};

struct Instruction : Link {
  void* other_links_and_references[19];
  Stream* stream;
  std::shared_ptr<InstructionPolicy> policy;
};

}  // namespace vm

class VirtualMachine {
 public:
  Maybe<vm::Stream*> GetVmStream(Symbol<Stream> stream);
};

}  // namespace oneflow
