"""GigaDORAM with entries of 8 bytes: beside its authors' code, by size, and by round trip."""

from report import Report, against_peer, bench, header, mebibytes, row

BATCH = 256
AUTHORS_RATE = 686
# The accesses made singly, and in batches.
SIZES = {power: (10_000, 100_000) for power in (10, 14, 17, 20, 24)}
ROUND_TRIPS = {0: (10_000, 100_000), 0.25: (3000, 51_200), 2: (200, 12_800), 30: (20, 1280)}
COLUMNS = "LowMC", "AES", "LowMC, batched", "AES, batched", "Set-up, memory"


def set_up(found: Report) -> str:
    return f"{found['init_seconds']:.1f} s, {mebibytes(found['peak_rss_bytes'])}"


def headline() -> None:
    header(
        "2^20 entries", "Accesses a second", "KB an access", "Rounds an access", "Set-up, memory"
    )
    row("The authors' code", AUTHORS_RATE, 88, "", "7.2 s, 2,747 MiB")
    rates = {}
    for name, batch, accesses in ("singly", 1, 100_000), ("in batches", BATCH, 1 << 19):
        found = bench("giga", entry_size=8, entries=1 << 20, batch=batch, accesses=accesses)
        rates[name], sent = found["per_second"], found["bytes_per_access"] / 1000
        row(f"{accesses:,} {name}", rates[name], sent, found["rounds_per_access"], set_up(found))
    found = bench("giga", entry_size=8, entries=1 << 31, accesses=30_000, empty=True)
    cost = found["bytes_per_access"] / 1000, found["rounds_per_access"]
    row("30,000 singly, in an empty 2^31", found["per_second"], *cost, set_up(found))
    for name, rate in rates.items():
        against_peer(f"Three parties, {name}", "GigaDORAM's authors", rate / AUTHORS_RATE)


def rates(name: str, accesses: tuple[int, int], **options: object) -> None:
    """Both ciphers, singly and in batches, and LowMC's set-up."""
    reports = [
        bench("giga", entry_size=8, prf=prf, batch=batch, accesses=count, **options)
        for batch, count in zip((1, BATCH), accesses, strict=True)
        for prf in ("lowmc", "aes")
    ]
    row(name, *(found["per_second"] for found in reports), set_up(reports[0]))


def main() -> None:
    headline()
    header("A second, by entries", *COLUMNS)
    for power, accesses in SIZES.items():
        rates(f"2^{power}", accesses, entries=1 << power)
    header("A second, by round trip at 2^20", *COLUMNS)
    for rtt, accesses in ROUND_TRIPS.items():
        rates(f"{rtt} ms", accesses, entries=1 << 20, rtt=f"{rtt}ms")


if __name__ == "__main__":
    main()
