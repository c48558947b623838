-- A state.db of schema version 2, which every later release must open whole. Never change it.
-- The test fills in the checksums, since it first puts its own GPUs and processes in the rows.
PRAGMA application_id = 1196447051;
PRAGMA user_version = 2;
CREATE TABLE devices (uuid TEXT PRIMARY KEY, nvml_index INTEGER, model TEXT NOT NULL, pci_address TEXT NOT NULL) STRICT;
CREATE TABLE cordons (uuid TEXT PRIMARY KEY, reason TEXT NOT NULL, time INTEGER NOT NULL) STRICT;
CREATE TABLE faults (uuid TEXT, reason TEXT, xid INTEGER, message TEXT NOT NULL, count INTEGER NOT NULL, first_time INTEGER NOT NULL, last_time INTEGER NOT NULL, PRIMARY KEY (uuid, reason)) STRICT;
CREATE TABLE detachment (boot_id TEXT NOT NULL) STRICT;
CREATE TABLE boot (boot_id TEXT NOT NULL) STRICT;
CREATE TABLE leases (id TEXT PRIMARY KEY, state INTEGER NOT NULL, device TEXT NOT NULL, size_bytes INTEGER NOT NULL, ttl INTEGER NOT NULL, process TEXT, pod_uid TEXT NOT NULL, token TEXT NOT NULL, batch_id TEXT NOT NULL, request TEXT NOT NULL, create_time INTEGER NOT NULL, error_reason INTEGER, error_message TEXT, driver_error TEXT, available_bytes INTEGER, shortfall_bytes INTEGER) STRICT;
CREATE TABLE lease_members (lease TEXT, process TEXT, PRIMARY KEY (lease, process)) STRICT;
CREATE TABLE room_steps (lease TEXT, position INTEGER, kind INTEGER NOT NULL, process TEXT NOT NULL, freed_bytes INTEGER NOT NULL, PRIMARY KEY (lease, position)) STRICT;
CREATE TABLE suspensions (process TEXT PRIMARY KEY, state INTEGER NOT NULL, device TEXT NOT NULL, size_bytes INTEGER NOT NULL, start_time INTEGER NOT NULL, due INTEGER, lease TEXT NOT NULL, error_reason INTEGER, error_message TEXT, driver_error TEXT, available_bytes INTEGER, shortfall_bytes INTEGER) STRICT;
INSERT INTO boot VALUES ('BOOT');
INSERT INTO devices VALUES ('GPU-A', 0, 'NVIDIA H200', '00000000:18:00.0'), ('GPU-B', 1, 'NVIDIA H200', '00000000:28:00.0');
INSERT INTO cordons VALUES ('GPU-B', 'fan', 1798282800000000000);
INSERT INTO faults VALUES ('GPU-B', 'XID_79', 79, 'XID 79: the GPU has fallen off the bus.', 2, 1798282800000000000, 1798282800000000001);
INSERT INTO detachment VALUES ('an earlier boot');
INSERT INTO leases VALUES ('train-0', 2, 'GPU-A', 1073741824, 60000000000, '4242-91733', '', 'token-1', 'train', 'request', 1798282800000000000, NULL, NULL, NULL, NULL, NULL);
INSERT INTO leases VALUES ('late', 3, 'GPU-A', 4096, 60000000000, NULL, '12345678-1234-1234-1234-123456789abc', 'token-2', '', 'request', 1798282800000000001, 7, 'No room.', '', 1024, 3072);
INSERT INTO lease_members VALUES ('train-0', '4242-91733');
INSERT INTO room_steps VALUES ('train-0', 0, 1, '4300-91800', 512);
INSERT INTO suspensions VALUES ('4300-91800', 2, 'GPU-A', 512, 1798282800000000000, NULL, 'train-0', NULL, NULL, NULL, NULL, NULL);
ALTER TABLE leases ADD must_fit_again INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD limit_bytes INTEGER;
ALTER TABLE leases ADD has_had_gate INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD owner TEXT NOT NULL DEFAULT '';
ALTER TABLE leases ADD owner_uid INTEGER;
ALTER TABLE leases ADD by_user INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD priority INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD lent_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD holder_allows_suspend INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD slurm_job_id INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD may_wait INTEGER NOT NULL DEFAULT 0;
ALTER TABLE suspensions ADD asleep INTEGER NOT NULL DEFAULT 0;
CREATE TABLE queue (id TEXT PRIMARY KEY, ids TEXT NOT NULL, tokens TEXT NOT NULL,
  batch_id TEXT NOT NULL, devices TEXT NOT NULL, size_bytes INTEGER NOT NULL, limit_bytes INTEGER,
  ttl INTEGER NOT NULL, process TEXT, pod_uid TEXT NOT NULL, may_reclaim INTEGER NOT NULL,
  may_suspend TEXT NOT NULL, owner TEXT NOT NULL, owner_uid INTEGER, by_user INTEGER NOT NULL,
  priority INTEGER NOT NULL, spread INTEGER NOT NULL, create_time INTEGER NOT NULL,
  times_passed INTEGER NOT NULL, holder_allows_suspend INTEGER NOT NULL,
  slurm_job_id INTEGER NOT NULL, checksum INTEGER) STRICT;
ALTER TABLE devices ADD checksum INTEGER;
ALTER TABLE cordons ADD checksum INTEGER;
ALTER TABLE faults ADD checksum INTEGER;
ALTER TABLE detachment ADD checksum INTEGER;
ALTER TABLE boot ADD checksum INTEGER;
ALTER TABLE leases ADD checksum INTEGER;
ALTER TABLE lease_members ADD checksum INTEGER;
ALTER TABLE room_steps ADD checksum INTEGER;
ALTER TABLE suspensions ADD checksum INTEGER;
