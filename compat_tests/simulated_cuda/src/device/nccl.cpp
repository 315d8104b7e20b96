// NCCL between the processes of one machine, over Unix sockets. A call, or a group of calls, ends before it returns.
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <random>
#include <utility>

#include "../twin.h"

namespace simulator {
namespace {

struct UniqueId {
  char name[128];
};

struct Communicator {
  int rank, size, device;
  std::vector<int> sockets;  // to each rank. Its own is a pair, of which `loop_end` is the other end
  int loop_end;
};

struct Span {
  char* start;
  size_t bytes;
};

// What the thread has queued since its outermost ncclGroupStart.
struct Group {
  int depth = 0;
  std::map<std::pair<int, short>, std::deque<Span>> transfers;  // by socket and direction
  std::vector<std::function<void()>> afterwards;
};
thread_local Group group;

Dtype dtype_of(int type) {  // an ncclDataType_t
  constexpr Dtype kTypes[] = {Dtype::kInt8,   Dtype::kUInt8,   Dtype::kInt32, Dtype::kUInt32, Dtype::kInt64,
                              Dtype::kUInt64, Dtype::kFloat16, Dtype::kFloat, Dtype::kDouble, Dtype::kBFloat16};
  return kTypes[type];
}

size_t bytes_of(size_t count, int type) { return count * Array{nullptr, dtype_of(type)}.item_size(); }

char* reachable(const void* pointer, const Communicator* ranks) {
  if (pointer && device_of(pointer) != ranks->device) fail("illegal address: NCCL got memory that is not on its GPU");
  return on_host((char*)pointer);
}

void send_to(Communicator* ranks, int peer, char* from, size_t bytes) {
  if (bytes) group.transfers[{ranks->sockets[peer], POLLOUT}].push_back({from, bytes});
}

void receive_from(Communicator* ranks, int peer, char* to, size_t bytes) {
  if (bytes) group.transfers[{peer == ranks->rank ? ranks->loop_end : ranks->sockets[peer], POLLIN}].push_back({to, bytes});
}

void advance(int socket, short direction) {
  std::deque<Span>& queue = group.transfers.at({socket, direction});
  Span& span = queue.front();
  ssize_t moved = direction == POLLIN ? recv(socket, span.start, span.bytes, MSG_DONTWAIT)
                                      : send(socket, span.start, span.bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (moved < 0 && (errno == EAGAIN || errno == EINTR)) return;
  while (moved <= 0) pause();  // NCCL, too, waits for ever for a rank that is gone
  span.start += moved;
  if (!(span.bytes -= moved)) queue.pop_front();
  if (queue.empty()) group.transfers.erase({socket, direction});
}

int finish() {
  if (group.depth) return kSuccess;
  count("library_call"), count("nccl");
  while (!group.transfers.empty()) {
    std::vector<pollfd> watched;
    for (const auto& [key, queue] : group.transfers) watched.push_back({key.first, key.second});
    poll(watched.data(), watched.size(), -1);
    for (const pollfd& each : watched) {
      if (each.revents) advance(each.fd, each.events);
    }
  }
  for (auto& step : std::exchange(group.afterwards, {})) step();
  return kSuccess;
}

// Receives `count` elements from each rank, and combines them in the order of the ranks.
void receive_reduced(Communicator* ranks, char* to, size_t count, int type, int operation) {
  enum { kSum = 0, kMax = 2 };
  if (operation != kSum && operation != kMax) fail("not simulated: NCCL's operation " + std::to_string(operation));
  size_t bytes = bytes_of(count, type);
  auto parts = std::make_shared<std::vector<char>>(bytes * ranks->size);
  for (int peer = 0; peer < ranks->size; ++peer) receive_from(ranks, peer, parts->data() + peer * bytes, bytes);
  group.afterwards.push_back([=] {
    typed(dtype_of(type), parts->data(), [&](auto* values) {
      for (size_t i = count; i < count * ranks->size; ++i) {
        auto& total = values[i % count];
        total = operation == kSum ? total + values[i] : std::max(+total, +values[i]);
      }
    });
    std::memcpy(to, parts->data(), bytes);
  });
}

int all_reduce(void* from, void* to, size_t count, int type, int operation, Communicator* ranks) {
  for (int peer = 0; peer < ranks->size; ++peer) send_to(ranks, peer, reachable(from, ranks), bytes_of(count, type));
  receive_reduced(ranks, reachable(to, ranks), count, type, operation);
  return finish();
}

int reduce(void* from, void* to, size_t count, int type, int operation, int root, Communicator* ranks) {
  send_to(ranks, root, reachable(from, ranks), bytes_of(count, type));
  if (ranks->rank == root) receive_reduced(ranks, reachable(to, ranks), count, type, operation);
  return finish();
}

int reduce_scatter(void* from, void* to, size_t count, int type, int operation, Communicator* ranks) {
  size_t bytes = bytes_of(count, type);
  for (int peer = 0; peer < ranks->size; ++peer) send_to(ranks, peer, reachable(from, ranks) + peer * bytes, bytes);
  receive_reduced(ranks, reachable(to, ranks), count, type, operation);
  return finish();
}

int all_gather(void* from, void* to, size_t count, int type, Communicator* ranks) {
  size_t bytes = bytes_of(count, type);
  for (int peer = 0; peer < ranks->size; ++peer) {
    send_to(ranks, peer, reachable(from, ranks), bytes);
    receive_from(ranks, peer, reachable(to, ranks) + peer * bytes, bytes);
  }
  return finish();
}

int broadcast(void* from, void* to, size_t count, int type, int root, Communicator* ranks) {
  for (int peer = 0; ranks->rank == root && peer < ranks->size; ++peer)
    send_to(ranks, peer, reachable(from, ranks), bytes_of(count, type));
  receive_from(ranks, root, reachable(to, ranks), bytes_of(count, type));
  return finish();
}

int send_one(void* from, size_t count, int type, int peer, Communicator* ranks) {
  return send_to(ranks, peer, reachable(from, ranks), bytes_of(count, type)), finish();
}

int receive_one(void* to, size_t count, int type, int peer, Communicator* ranks) {
  return receive_from(ranks, peer, reachable(to, ranks), bytes_of(count, type)), finish();
}

int make_id(UniqueId* id) {
  *id = {};
  snprintf(id->name, sizeof id->name, "simulated-nccl-%d-%u", getpid(), std::random_device()());
  return kSuccess;
}

sockaddr_un address_of(const UniqueId& id, int rank) {
  sockaddr_un address{AF_UNIX};  // a name that starts with a zero is no file
  snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s-%d", id.name, rank);
  return address;
}

// Each rank calls those before it, and is called by those after it.
int join(Communicator** made, int size, UniqueId id, int rank) {
  auto* ranks = *made = new Communicator{rank, size, this_thread().device, std::vector<int>(size)};
  int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), pair[2];
  sockaddr_un own = address_of(id, rank);
  ABORT_UNLESS(!bind(listener, (sockaddr*)&own, sizeof own) && !listen(listener, size));
  for (int peer = 0; peer < rank; ++peer) {
    sockaddr_un theirs = address_of(id, peer);
    int link = ranks->sockets[peer] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    while (connect(link, (sockaddr*)&theirs, sizeof theirs)) usleep(1000);
    ABORT_UNLESS(write(link, &rank, sizeof rank) == sizeof rank);
  }
  for (int waiting = size - rank - 1; waiting; --waiting) {
    int link = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC), peer;
    ABORT_UNLESS(recv(link, &peer, sizeof peer, MSG_WAITALL) == sizeof peer);
    ranks->sockets.at(peer) = link;
  }
  close(listener);
  ABORT_UNLESS(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair));
  ranks->sockets[rank] = pair[0], ranks->loop_end = pair[1];
  return kSuccess;
}

const StandIn stand_ins[] = {
    {"ncclGetUniqueId", make_id},
    {"ncclCommInitRank", join},
    {"ncclCommDestroy", +[] { return kSuccess; }},
    {"ncclGroupStart", +[] { return ++group.depth, kSuccess; }},
    {"ncclGroupEnd", +[] { return --group.depth, finish(); }},
    {"ncclAllReduce", all_reduce},
    {"ncclReduce", reduce},
    {"ncclReduceScatter", reduce_scatter},
    {"ncclAllGather", all_gather},
    {"ncclBroadcast", broadcast},
    {"ncclSend", send_one},
    {"ncclRecv", receive_one},
};

}  // namespace
}  // namespace simulator
