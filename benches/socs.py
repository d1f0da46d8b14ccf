"""SOCS-ORAM with entries of 4 bytes: 2^20 accesses in batches of 1,024."""

from report import bench, figure, header, mebibytes, row

ACCESSES = 1 << 20


def main() -> None:
    header(
        *("Entries", "Round trip", "Accesses a second", "Bytes an access", "A batch, median"),
        *("Set-up", "Its bytes over 2n + 2k entries", "Peak memory"),
    )
    for power, rtt in [(10, 0), (20, 0), (30, 0), (20, 2)]:
        shape = {"entries": 1 << power, "entry_size": 4, "accesses": ACCESSES, "batch": 1024}
        found = bench("socs", rtt=f"{rtt}ms", **shape)
        row(
            *(f"2^{power}", f"{rtt} ms", found["per_second"], found["bytes_per_access"]),
            *(f"{figure(found['latency_ms']['p50'])} ms", f"{figure(found['init_seconds'])} s"),
            f"{found['init_bytes'] / (8 * ((1 << power) + ACCESSES)):.4f}",
            mebibytes(found["peak_rss_bytes"]),
        )


if __name__ == "__main__":
    main()
