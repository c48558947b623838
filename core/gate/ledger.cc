#include "core/gate/ledger.h"

#include <fcntl.h>

#include <algorithm>
#include <thread>

namespace gpukeeper {
namespace {

// Each member locks the byte of its number. This one is the ledger's own lock.
constexpr off_t kLedgerLockByte = Ledger::kMaxMembers;
constexpr size_t kSlotsPerRequest = std::tuple_size_v<decltype(kernel::ExportParameters::handles)>;

bool SetByteLock(int file, int16_t type, off_t byte) {
  const flock lock{.l_type = type, .l_start = byte, .l_len = 1};
  return fcntl(file, F_SETLK, &lock) == 0;
}

void Reset(Ledger::Member& member, bool is_present) {
  member.used_bytes = member.suspended_bytes = member.kept_bytes = member.process_bytes = 0;
  member.is_suspended = member.has_managed_memory = false;
  member.shares_memory = member.has_strayed = false;
  member.is_present = is_present;
}

}  // namespace

Result<Ledger> Ledger::Create() {
  GK_ASSIGN(SharedFile file, SharedFile::Create("gpukeeper-ledger", sizeof(Data)));
  return Ledger(std::move(file));
}

Result<Ledger> Ledger::Open(OwnedFile file) {
  GK_ASSIGN(SharedFile opened,
            SharedFile::Open(std::move(file), sizeof(Data), /*is_writable=*/true));
  return Ledger(std::move(opened));
}

std::span<Ledger::Member> Ledger::members() const {
  return std::span(data().members).first(std::min(size_t{data().member_count}, kMaxMembers));
}

size_t Ledger::piece_count() const {
  return std::min(SaturatingSubtract(data().piece_end, 1), kMaxPieces);
}

std::optional<pid_t> Ledger::OwnerOf(const Member& member) const {
  flock lock{.l_type = F_WRLCK, .l_start = &member - data().members.data(), .l_len = 1};
  if (fcntl(file_.descriptor(), F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return std::nullopt;
  return lock.l_pid;
}

std::multimap<pid_t, const Ledger::Member*> Ledger::LiveMembers() const {
  std::multimap<pid_t, const Member*> live;
  for (const Member& member : members()) {
    if (!member.is_present) continue;
    if (const std::optional<pid_t> pid = OwnerOf(member)) live.emplace(*pid, &member);
  }
  return live;
}

uint64_t Ledger::UsedBytes() const {
  uint64_t bytes = 0;
  for (const Member& member : members()) bytes = SaturatingAdd(bytes, member.used_bytes);
  return bytes;
}

uint64_t Ledger::HoldBytes() const {
  uint64_t bytes = data().held_bytes;
  for (const Member& member : members()) bytes = SaturatingAdd(bytes, member.kept_bytes);
  return bytes;
}

bool Ledger::has_managed_memory() const {
  return std::ranges::any_of(members(),
                             [](const Member& member) { return member.has_managed_memory.load(); });
}

uint64_t Ledger::HoldTarget() const {
  const bool has_lapsed =
      std::ranges::any_of(members(), [](const Member& each) { return each.is_suspended.load(); }) &&
      std::ranges::none_of(members(), &Member::is_running);
  // Managed memory takes its pages past the gate, so a hold would starve it.
  if (!data().may_hold || has_lapsed || has_managed_memory()) return 0;
  return SaturatingSubtract(data().size_bytes, SaturatingAdd(UsedBytes(), data().lent_bytes)) /
         kDevicePageBytes * kDevicePageBytes;
}

std::optional<Cleanup> Ledger::TryLock(std::chrono::milliseconds timeout) const {
  const int file = file_.descriptor();
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!SetByteLock(file, F_WRLCK, kLedgerLockByte)) {
    if (std::chrono::steady_clock::now() >= deadline) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  return Cleanup([file] { SetByteLock(file, F_UNLCK, kLedgerLockByte); });
}

Ledger::Member* Ledger::Join() const {
  for (uint32_t number = 0; number < kMaxMembers; ++number) {
    if (!SetByteLock(file_.descriptor(), F_WRLCK, number)) continue;
    Reset(data().members[number], /*is_present=*/true);
    data().member_count = std::max(data().member_count.load(), number + 1);
    return &data().members[number];
  }
  return nullptr;
}

void Ledger::ForgetEndedMembers(const Member* own) const {
  for (Member& member : members()) {
    if (&member != own && member.is_present && !OwnerOf(member))
      Reset(member, /*is_present=*/false);
  }
  // One may have ended between the two writes of a push or a pop.
  uint64_t held_bytes = 0;
  for (size_t slot = 0; slot < piece_count(); ++slot) held_bytes += data().pieces[slot];
  data().held_bytes = held_bytes;
}

void Ledger::Push(const KernelDevice& device, int hold, std::vector<Piece>& pieces) const {
  while (true) {
    const size_t first = piece_count();
    const std::span batch =
        std::span(pieces).first(std::min({pieces.size(), kSlotsPerRequest, kMaxPieces - first}));
    std::vector<uint32_t> handles;
    handles.reserve(batch.size());
    for (const Piece& piece : batch) handles.push_back(piece.handle);
    if (batch.empty() || !device.Export(hold, first, handles)) return;
    for (size_t i = 0; i < batch.size(); ++i) data().pieces[first + i] = batch[i].bytes;
    data().piece_end = first + batch.size() + 1;
    for (const Piece& piece : batch) {
      device.Free(piece.handle);
      data().held_bytes += piece.bytes;
    }
    pieces.erase(pieces.begin(), pieces.begin() + std::ssize(batch));
  }
}

void Ledger::Pop(const KernelDevice& device, int hold, uint64_t bytes) const {
  for (size_t end = piece_count(); bytes > 0 && end > 0;) {
    size_t first = end;
    uint64_t released = 0;
    while (first > 0 && released < bytes && end - first < kSlotsPerRequest)
      released += data().pieces[--first];
    data().released_bytes += released;
    if (!device.Export(hold, first, std::vector<uint32_t>(end - first))) return;
    data().piece_end = first + 1;
    data().held_bytes = SaturatingSubtract(data().held_bytes, released);
    bytes = SaturatingSubtract(bytes, released);
    end = first;
  }
}

}  // namespace gpukeeper
