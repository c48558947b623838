#ifndef GPUKEEPER_SERVER_DAEMON_STATE_JOURNAL_TABLES_H_
#define GPUKEEPER_SERVER_DAEMON_STATE_JOURNAL_TABLES_H_

#include <string>

#include "server/daemon/state/database.h"
#include "server/daemon/state/journal.h"

namespace gpukeeper {

// The state file's tables of leases and suspensions. Call these within a transaction.

Result<> CreateJournalTables(const Database& database);

// If the file is from another boot, it first drops every process, since a pid and a start time may
// now mean another.
Result<Journal> LoadJournal(const Database& database, const std::string& boot_id);

Result<> WriteJournal(const Database& database, const JournalChanges& changes);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_STATE_JOURNAL_TABLES_H_
