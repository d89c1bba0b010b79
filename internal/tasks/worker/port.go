package worker

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// Ports come from below the range that the system hands out by itself. Between our
// choice and the worker's bind, only a program that asks for that very port can take it.
const (
	firstPort = 20000
	portCount = 10000
)

// claimPort finds a TCP port that is free. Until release it holds the UDP port of the
// same number, which keeps every Stele on the machine from choosing it again.
func claimPort() (port int, release func(), err error) {
	offset := rand.IntN(portCount)
	for i := range portCount {
		port = firstPort + (offset+i)%portCount
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", loopback(port)); err != nil {
			continue
		}
		release = func() { _ = claim.Close() }
		if err = tryPort(port); err == nil {
			return port, release, nil
		}
		release()
	}
	return 0, nil, fmt.Errorf("no port from %d to %d is free: %w", firstPort, firstPort+portCount-1, err)
}

func tryPort(port int) error {
	listener, err := net.Listen("tcp", loopback(port))
	if err != nil {
		return err
	}
	return listener.Close()
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
