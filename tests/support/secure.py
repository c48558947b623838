from support import wait_until
from support.api import Api
from support.certificates import HOUR, Certificate, grpc_credentials, project, ssl_context

POLICY = "viewer viewer.test\nuser user.test\nscheduler scheduler.test\nadmin admin.test\n"


class SecureDaemon:
    """A daemon with mutual TLS, and the means to be any of its clients."""

    def __init__(self, start, folder):
        self.folder = folder
        self.authority = Certificate(end=2 * HOUR)
        self.server = Certificate(
            "gpukeeper", issuer=Certificate(issuer=self.authority, end=2 * HOUR)
        )
        self.tls_dir = project(folder / "server", self.server.files(self.authority))
        self.policy = folder / "policy"
        self.policy.write_text(POLICY)
        self.flags = [f"--tls_dir={self.tls_dir}", f"--policy={self.policy}"]
        self._start, self._apis = start, []
        self.restart()

    def restart(self, *flags):
        """The one before must have ended."""
        self.daemon = self._start(*self.flags, *flags)
        return self.daemon

    def files(self, *names, **options):
        """A client's. Without arguments, it has no certificate."""
        if not names and not options:
            return {"ca.crt": self.authority.pem}
        return Certificate(*names, **{"issuer": self.authority} | options).files(self.authority)

    def connect(self, files):
        own = [("grpc.use_local_subchannel_pool", 1)]
        package, address = self.daemon.admin.package, self.daemon.tls_address
        self._apis.append(Api(package, address, own, grpc_credentials(files)))
        return self._apis[-1]

    def api(self, *names, **options):
        return self.connect(self.files(*names, **options))

    def https(self, *names, **options):
        return ssl_context(self.files(*names, **options))

    def edit(self, change, saying):
        """Makes a change, and waits for the log to say something of it."""
        before = len(self.daemon.log())
        change()
        wait_until(lambda: saying in self.daemon.log()[before:])

    def set_policy(self, text, saying="Reloaded the policy"):
        self.edit(lambda: self.policy.write_text(text), saying)

    def set_tls(self, files, saying="Reloaded the certificates"):
        self.edit(lambda: project(self.tls_dir, files), saying)

    def close(self):
        for api in self._apis:
            api.channel.close()
