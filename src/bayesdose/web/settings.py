"""Where the server listens, and under which names it may be reached."""

from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from pathlib import Path

from bayesdose.errors import InputError

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """Cannot describe a server that would send patients' data over a network in the clear."""

    host: str = "127.0.0.1"
    port: int = 8000
    hostnames: tuple[str, ...] = ()
    certificate: Path | None = None
    key: Path | None = None
    proxies: tuple[str, ...] = ()
    demo: bool = False

    def __post_init__(self) -> None:
        if self.key and not self.certificate:
            raise InputError("--key", "there is no certificate for it", "Add --certificate")
        for proxy in self.proxies:
            try:
                ip_network(proxy)
            except ValueError:
                raise InputError(
                    "--proxy", f"{proxy!r} is not an IP address or network", "Give one: 10.0.0.5"
                ) from None
        for name in self.hostnames:
            if "/" in name or "*" in name or name.count(":") == 1:
                raise InputError(
                    "--hostname", f"{name!r} is not a bare name", "Give one: dosing.example.org"
                )
        if not self.is_loopback and not self.is_secure:
            raise InputError(
                f"--host {self.host}",
                "passwords and patients' data would cross the network unencrypted",
                "Add --certificate and --key, or name the proxy that ends TLS with --proxy",
            )
        if (self.proxies or not self.is_loopback) and not self.hostnames:
            raise InputError(
                "--hostname",
                "it is missing",
                "Give the name that people will type, such as dosing.example.org",
            )

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def is_secure(self) -> bool:
        """Whether browsers reach the app over TLS."""
        return bool(self.certificate or self.proxies)

    @property
    def allowed_hosts(self) -> frozenset[str]:
        return frozenset(name.lower() for name in (*LOOPBACK_NAMES, self.host, *self.hostnames))

    @property
    def url(self) -> str:
        name = self.hostnames[0] if self.hostnames else self.host
        name = f"[{name}]" if ":" in name else name
        if self.proxies:
            return f"https://{name}"
        return f"{'https' if self.certificate else 'http'}://{name}:{self.port}"
