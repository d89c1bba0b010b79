package cluster

import "golang.org/x/sys/unix"

// leaseClock runs while the machine is asleep, which Go's monotonic clock does not.
const leaseClock = unix.CLOCK_MONOTONIC_RAW
