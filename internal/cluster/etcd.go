package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// Etcd says how to reach etcd.
type Etcd struct {
	// Endpoints are HOST:PORT. With https:// before them, or with CA or Cert, they mean TLS.
	Endpoints []string
	// CA verifies etcd in place of the system's roots. Cert and Key identify this client. All are PEM files.
	CA, Cert, Key string
	// User and Password are for etcd's own authentication.
	User, Password string
}

func (e Etcd) connect() (*etcd.Client, error) {
	secure, err := e.check()
	if err != nil {
		return nil, err
	}
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = retryPause, time.Second
	config := etcd.Config{
		Endpoints: e.Endpoints, Username: e.User, Password: e.Password,
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 3 * time.Second, // gRPC allows no shorter time
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 3 * time.Second})},
		DialTimeout: connectTime,
		Logger:      zap.NewNop(), // every failure also comes back as an error
	}
	if secure {
		if config.TLS, err = e.tls(); err != nil {
			return nil, err
		}
	}
	client, err := etcd.New(config)
	return client, e.explain(err)
}

// check reports whether the endpoints mean TLS.
func (e Etcd) check() (secure bool, err error) {
	secure, cleartext := e.CA != "" || e.Cert != "", false
	for _, endpoint := range e.Endpoints {
		addr, isHTTPS := strings.CutPrefix(endpoint, "https://")
		addr, isHTTP := strings.CutPrefix(addr, "http://")
		if host, port, err := net.SplitHostPort(addr); err != nil || host == "" || port == "" || strings.ContainsAny(addr, "/@") {
			return false, errors.New("each endpoint of etcd must be HOST:PORT, with nothing else but http:// or https:// before it")
		}
		secure, cleartext = secure || isHTTPS, cleartext || isHTTP
	}
	switch {
	case len(e.Endpoints) == 0:
		return false, errors.New("a cluster needs an endpoint of etcd")
	case secure && cleartext:
		return false, errors.New("an http:// endpoint of etcd cannot go with an https:// one, a CA or a certificate")
	case (e.Cert == "") != (e.Key == ""):
		return false, errors.New("a certificate for etcd and its key go together")
	case (e.User == "") != (e.Password == ""):
		return false, errors.New("a user of etcd and a password go together")
	}
	return secure, nil
}

func (e Etcd) tls() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if e.CA != "" {
		pem, err := os.ReadFile(e.CA)
		if err != nil {
			return nil, fmt.Errorf("etcd's CA: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("etcd's CA: %s holds no PEM certificate", e.CA)
		}
	}
	if e.Cert != "" {
		// Each connection reads the files, so that they can be renewed.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(e.Cert, e.Key)
			return &pair, err
		}
		if _, err := config.GetClientCertificate(nil); err != nil {
			return nil, fmt.Errorf("the certificate for etcd: %w", err)
		}
	}
	return config, nil
}

// explain names etcd in an error of its client.
func (e Etcd) explain(err error) error {
	where := strings.Join(e.Endpoints, ",")
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("etcd at %s does not answer; check the address, and whether it wants TLS or a certificate: %w", where, err)
	}
	return fmt.Errorf("etcd at %s: %w", where, err)
}
