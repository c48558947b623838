"""GPU work that waits for the host, on a real GPU."""

import ctypes
from ctypes import addressof, c_uint32, c_uint64, c_void_p

from driver import call, get

libc = ctypes.CDLL(None)

# It gives up after 20 s, and then counts that in the word after its flag.
PTX = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry await_flag(.param .u64 flag) {
  .reg .u64 address, start, now;
  .reg .u32 value;
  .reg .pred test;
  ld.param.u64 address, [flag];
  mov.u64 start, %globaltimer;
again:
  ld.volatile.u32 value, [address];
  setp.ne.u32 test, value, 0;
  @test ret;
  mov.u64 now, %globaltimer;
  sub.u64 now, now, start;
  setp.lt.u64 test, now, 20000000000;
  @test bra again;
  st.volatile.u32 [address + 4], 1;
  ret;
}
"""


class Waiter:
    def __init__(self):
        self.address = get("cuMemHostAlloc", 8, 2)
        self.words = (c_uint32 * 2).from_address(self.address)
        self.words[:] = [0, 0]
        self.function = get("cuModuleGetFunction", get("cuModuleLoadData", PTX), b"await_flag")
        self.stream = get("cuStreamCreate", 1)
        self.semaphore = (c_uint64 * 4)()
        libc.sem_init(self.semaphore, 0, 0)

    def launch(self):
        self.words[0] = 0
        argument = c_uint64(self.address)
        arguments = (c_void_p * 1)(addressof(argument))
        call("cuLaunchKernel", self.function, 1, 1, 1, 1, 1, 1, 0, self.stream, arguments, None)

    def block_the_default_stream(self):
        self.words[0] = 0
        call("cuStreamWaitValue32_v2", None, self.address, 1, 1)

    def block_its_stream(self):
        self.words[0] = 0
        call("cuStreamWaitValue32_v2", self.stream, self.address, 1, 1)

    def run_a_host_function(self):
        self.words[0] = 0
        call("cuLaunchHostFunc", self.stream, libc.sem_wait, self.semaphore)

    def launch_behind_a_host_function(self):
        self.run_a_host_function()
        self.launch()

    def finish(self):
        """Returns whether no kernel has ever had to give up."""
        self.words[0] = 1
        libc.sem_post(self.semaphore)
        call("cuStreamSynchronize", self.stream)
        return not self.words[1]
