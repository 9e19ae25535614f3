#include "worker/trainer/parallel/nccl/nccl.hpp"

#include <fmt/format.h>
#include <nccl.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "common/activity.hpp"
#include "common/environment.hpp"
#include "common/waiting.hpp"
#include "proto/hardware/device.hpp"
#include "proto/messages/tagged.hpp"
#include "worker/trainer/backend/cuda/owned.hpp"
#include "worker/trainer/backend/cuda/status.hpp"

namespace hone::trainer {
namespace {

constexpr std::string_view queueing = "queueing a collective";
constexpr std::chrono::milliseconds error_poll_period{20};

Failure nccl_failure(ncclResult_t result) {
  const std::string message = fmt::format("NCCL: {}; {}", ncclGetErrorString(result), ncclGetLastError(nullptr));
  if (result == ncclRemoteError || result == ncclSystemError) return lost_touch(message);
  const bool no_memory = message.find("out of memory") != std::string::npos;  // It has no code for that.
  const FailureClass failure_class = no_memory                          ? FailureClass::gpu_oom
                                     : result == ncclUnhandledCudaError ? FailureClass::crash
                                                                        : FailureClass::environment;
  return {failure_class, message.substr(0, message.find('\n')), "run it again with NCCL_DEBUG=WARN for the details"};
}

void check_nccl(ncclResult_t result) {
  if (result != ncclSuccess) nccl_failure(result).raise();
}

// NCCL is configured only through its environment. What the user has set there stands.
void configure(const Membership& member) {
  const bool chosen_here = member.interface == "lo" || variable("HONE_INTERFACE");
  ::setenv("NCCL_SOCKET_IFNAME", ("=" + member.interface).c_str(), chosen_here ? 1 : 0);
  ::setenv("NCCL_RAS_ENABLE", "0", 0);  // It would listen on a fixed port, for a monitor that nobody runs.
  if (!variable(share_gpu_variable)) return;
  // It refuses two ranks on one GPU, unless it takes them for two machines.
  ::setenv("NCCL_HOSTID", fmt::format("hone-rank-{}", member.rank).c_str(), 1);
  ::setenv("NCCL_IB_DISABLE", "1", 1);
}

ncclUniqueId agree_on_id(const Membership& member) {
  ncclUniqueId id{};
  if (member.rank == 0) {
    check_nccl(ncclGetUniqueId(&id));
    member.board->post("nccl", to_hex(id.internal));
  }
  std::vector<char> bytes = from_hex(member.board->await("nccl"));
  bytes.resize(sizeof(id));
  std::memcpy(&id, bytes.data(), sizeof(id));
  return id;
}

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(Backend& backend, const Membership& member) : compute_(static_cast<cudaStream_t>(backend.stream())) {
    cudaStream_t stream = nullptr;
    gpu::check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), queueing);
    stream_.reset(stream);
    for (auto& owned : events_) {
      cudaEvent_t event = nullptr;
      gpu::check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), queueing);
      owned.reset(event);
    }
    configure(member);
    check_nccl(ncclCommInitRank(&communicator_, member.ranks, agree_on_id(member), member.rank));
    watcher_ = std::jthread([this, board = member.board](const std::stop_token& stop) { watch(*board, stop); });
  }

  NcclCollectives(const NcclCollectives&) = delete;
  NcclCollectives& operator=(const NcclCollectives&) = delete;

  // After a failure, kernels may be waiting for peers, and the back end could not be torn down beside them.
  ~NcclCollectives() override {
    watcher_ = {};
    if (communicator_ != nullptr) ncclCommAbort(communicator_);
  }

  int64_t start(const Collective& collective) override {
    cudaEvent_t event = event_of(++started_);
    gpu::check(cudaEventRecord(event, compute_), queueing);
    gpu::check(cudaStreamWaitEvent(stream_.get(), event), queueing);
    // The host runs far ahead, so only the stream itself can say whether this rank is waiting.
    count_on_stream(collectives_begun);
    check_nccl(std::visit([this](const auto& op) { return enqueue(op); }, collective));
    gpu::check(cudaEventRecord(event, stream_.get()), queueing);
    count_on_stream(collectives_ended);
    return started_;
  }

  // An old ticket's event has been reused for a later collective, which serves as well.
  void finish(int64_t ticket) override { gpu::check(cudaStreamWaitEvent(compute_, event_of(ticket)), queueing); }

  void close() override {
    gpu::check(cudaStreamSynchronize(stream_.get()), "waiting for the other ranks");
    watcher_ = {};
    ncclCommDestroy(std::exchange(communicator_, nullptr));
  }

  std::string identity() const override {
    int version = 0;
    ncclGetVersion(&version);
    return fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  }

 private:
  cudaEvent_t event_of(int64_t ticket) const { return events_.at(ticket % events_.size()).get(); }

  void count_on_stream(std::atomic<int64_t>& counter) const {
    const auto count = [](void* target) {
      ++*static_cast<std::atomic<int64_t>*>(target);
      note_activity();
    };
    gpu::check(cudaLaunchHostFunc(stream_.get(), count, &counter), queueing);
  }

  ncclResult_t enqueue(const AllReduce& op) const {
    return ncclAllReduce(op.values.data, op.values.data, op.values.size(), ncclFloat, ncclSum, communicator_,
                         stream_.get());
  }
  ncclResult_t enqueue(const ReduceScatter& op) const {
    return ncclReduceScatter(op.whole.data, op.share.data, op.share.size(), ncclFloat, ncclSum, communicator_,
                             stream_.get());
  }
  ncclResult_t enqueue(const AllGather& op) const {
    return ncclAllGather(op.share.data, op.whole.data, op.share.size(), ncclFloat, communicator_, stream_.get());
  }

  // A kernel whose peer has gone waits for ever, and the main thread with it. After an abort that thread would go on
  // with garbage, so the process must end here.
  void watch(NoticeBoard& board, const std::stop_token& stop) const {
    while (pause_for(error_poll_period, stop)) {
      ncclResult_t result = ncclSuccess;
      ncclCommGetAsyncError(communicator_, &result);
      if (result != ncclSuccess && result != ncclInProgress)
        return board.abandon(nccl_failure(result), [this] { ncclCommAbort(communicator_); });
    }
  }

  cudaStream_t compute_;
  gpu::Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::array<gpu::Owned<cudaEvent_t, cudaEventDestroy>, 4> events_;
  ncclComm_t communicator_ = nullptr;
  int64_t started_ = 0;
  std::jthread watcher_;
};

}  // namespace

std::unique_ptr<Collectives> connect_nccl(Backend& backend, const Membership& membership) {
  return std::make_unique<NcclCollectives>(backend, membership);
}

}  // namespace hone::trainer
