#include "bindings/cpu/mbarrier.hpp"

#include "abi/support/text.hpp"
#include "bindings/cpu/checker/checker.hpp"

#include <algorithm>

namespace ferrule::cpu {

void Mbarrier::end_phase_if_complete() {
  if (lacking_ != 0 || bytes_ != 0) return;
  ++phase_;
  lacking_ = count_;
  has_ended_early_ |= std::ranges::any_of(queue_, [](const Signal& signal) { return signal.bytes != 0; });
  if (checker_ != nullptr) checker_->end_phase(offset_);
}

/// Until the phase ends, if the queue can bring that about.
void Mbarrier::work_off_queue() {
  for (const std::uint64_t phase = phase_; phase_ == phase && !queue_.empty() && lacking_ <= queued_arrivals_;) {
    Signal& signal = queue_.front();
    signal.copy.write({});
    bytes_ -= signal.bytes;
    if (signal.copies != nullptr) {
      signal.copies->finish(signal.started);
      --queued_arrivals_;
      --lacking_;
    }
    queue_.pop_front();
    end_phase_if_complete();
  }
}

bool Mbarrier::admits(std::int64_t arrivals) {
  if (lacking_ - queued_arrivals_ < arrivals) work_off_queue();
  return arrivals <= lacking_ - queued_arrivals_;
}

void Mbarrier::arrive(std::int64_t arrivals) {
  lacking_ -= arrivals;
  end_phase_if_complete();
}

void Mbarrier::expect(std::int64_t bytes) {
  bytes_ += bytes;
  end_phase_if_complete();
}

void Mbarrier::enqueue_arrival(AsyncCopies& copies, bool is_counted) {
  if (!is_counted) ++lacking_;
  ++queued_arrivals_;
  queue_.push_back({.copies = &copies, .started = copies.started()});
}

bool Mbarrier::has_ended(std::uint64_t parity) {
  if (phase_ % 2 == parity) work_off_queue();
  return phase_ % 2 != parity;
}

std::string Mbarrier::describe() const {
  std::int64_t bytes = bytes_;
  for (const Signal& signal : queue_) bytes -= signal.bytes;
  std::vector<std::string> wants;
  if (lacking_ > queued_arrivals_) wants.push_back("lacks " + plural(lacking_ - queued_arrivals_, "arrival"));
  if (bytes > 0) wants.push_back("lacks " + plural(bytes, "byte"));
  if (bytes < 0) wants.push_back(concat("has had ", plural(-bytes, "byte"), " more than it expects"));
  return concat("the mbarrier at byte ", offset_, " of shared memory is in phase ", phase_,
                wants.empty() ? "" : ", and ", join(wants, " and "));
}

} // namespace ferrule::cpu
