#ifndef GPUKEEPER_SERVER_DAEMON_STATE_NODE_TABLES_H_
#define GPUKEEPER_SERVER_DAEMON_STATE_NODE_TABLES_H_

#include "server/daemon/state/database.h"
#include "server/daemon/state/node_record.h"

namespace gpukeeper {

// The state file's tables of devices, cordons and faults. Call these within a transaction.
Result<> CreateNodeTables(const Database& database);
Result<NodeRecord> LoadNode(const Database& database);
Result<> WriteNode(const Database& database, const NodeRecord& record);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_STATE_NODE_TABLES_H_
