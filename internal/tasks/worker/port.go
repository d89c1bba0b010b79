package worker

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Ports come from below the range that the system hands out by itself. Between our
// choice and the worker's bind, only a program that asks for that very port can take it.
const (
	firstPort = 20000
	portCount = 10000
)

// claimed has the ports of this process's instances, which may not have bound them yet.
var claimed sync.Map

func claimPort() (int, error) {
	offset := rand.IntN(portCount)
	for i := range portCount {
		port := firstPort + (offset+i)%portCount
		if _, taken := claimed.LoadOrStore(port, true); taken {
			continue
		}
		if portIsFree(port) {
			return port, nil
		}
		releasePort(port)
	}
	return 0, fmt.Errorf("no port from %d to %d is free on 127.0.0.1", firstPort, firstPort+portCount-1)
}

func releasePort(port int) { claimed.Delete(port) }

// portIsFree calls the port rather than bind it: a child that is forked meanwhile
// would hold a copy of the listener until its exec, and the worker's bind would fail.
func portIsFree(port int) bool {
	conn, err := net.DialTimeout("tcp", loopback(port), lingerTime)
	if err == nil {
		_ = conn.Close()
	}
	return refused(err)
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
