from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# UBSan's checks trap, and the first option makes ASan print the stack. The second shrinks each
# thread's store of old frames, since touching its pages takes a tenth of a short program's time.
ASAN_OPTIONS = "handle_sigill=1:max_uar_stack_size_log=17"


def sanitizer_runtime(root):
    """The ASan library of a package, or None if it is built without."""
    return next(root.glob("lib/libclang_rt.asan*"), None)


class Package:
    """An unpacked package, with the API that its descriptor sets declare."""

    def __init__(self, root):
        self.root = root
        self.cli = root / "bin/gpukeeper"
        self.daemon = root / "bin/gpukeeperd"
        self.dra = root / "bin/gpukeeper-dra"
        self.extender = root / "bin/gpukeeper-extender"
        self.simulator = root / "bin/gpukeeper-sim"
        self.worker = root / "lib/gpukeeper/gpukeeper-worker"
        self.core_contract = root / "lib/gpukeeper/tests/core-contract"
        self.driver_probe = root / "lib/gpukeeper/tests/driver-probe"
        self.registering_job = root / "lib/gpukeeper/tests/registering-job"
        self.agent = root / "lib/libgpukeeper_agent.so"
        self.sanitized = sanitizer_runtime(root) is not None

        files = {
            file.name: file
            for path in sorted((root / "share/gpukeeper").glob("*.binpb"))
            for file in descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
        }
        self._pool = descriptor_pool.DescriptorPool()
        for file in files.values():
            self._pool.Add(file)
        self.methods = {
            method.name: method
            for name in files
            for service in self._pool.FindFileByName(name).services_by_name.values()
            for method in service.methods
        }

    def message(self, full_name):
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(full_name))
