"""Square-root ORAM at 2^15 entries of 16 bytes, over ten periods, and the rate of garbling."""

import subprocess

from report import against_peer, bench, header, row

GARBLING = "cargo run --quiet --release --locked --workspace --example garbling_rate"


def main() -> None:
    shape = {"entries": 1 << 15, "entry_size": 16}
    found = bench("sqrt", accesses=10 * bench("sqrt", accesses=1, **shape)["period"], **shape)
    milliseconds = 1000 / found["per_second"]
    header("Code", "An access, ms", "An access, MB", "Set-up, seconds", "Set-up, MB")
    set_up = found["init_seconds"], found["init_bytes"] / 1e6
    row("Veilram", milliseconds, found["bytes_per_access"] / 1e6, *set_up)
    row("The authors'", 92, 9.5, 28, 2500)
    against_peer(
        "Two parties, bytes", "square-root ORAM's authors", 9.5e6 / found["bytes_per_access"]
    )
    print(flush=True)
    subprocess.run([*GARBLING.split(), "../shared/vectors/bristol/aes_128.txt"], check=True)


if __name__ == "__main__":
    main()
