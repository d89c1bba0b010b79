package clustertest

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/stele/stele/internal/bucket"
	"github.com/stele/stele/internal/bucket/buckettest"
	"github.com/stele/stele/internal/daemon"
)

// Local is a whole cluster on this machine, whose data is thrown away.
type Local struct {
	Etcd    *daemon.Service
	Store   *buckettest.Store
	Servers []*daemon.Process

	dir string
}

// StartLocal runs etcd, SeaweedFS and the servers. It fills in their Etcd, S3, CacheDir and, if empty, Store.
func StartLocal(servers ...Server) (_ *Local, err error) {
	l := &Local{}
	defer func() {
		if err != nil {
			err = errors.Join(err, l.Stop())
		}
	}()
	if l.dir, err = os.MkdirTemp("", "stele-cluster-"); err != nil {
		return nil, err
	}
	if l.Etcd, err = StartEtcd(); err != nil {
		return nil, err
	}
	if l.Store, err = StartStore(); err != nil {
		return nil, err
	}
	for i, server := range servers {
		server.Etcd, server.S3, server.CacheDir = l.Etcd.Addr, l.Store.Addr, filepath.Join(l.dir, strconv.Itoa(i))
		if server.Store == "" {
			server.Store = bucket.Scheme + BucketName
		}
		process, err := server.Start()
		if err != nil {
			return nil, err
		}
		l.Servers = append(l.Servers, process)
	}
	return l, nil
}

// Stop kills everything and removes the data.
func (l *Local) Stop() error {
	for _, server := range l.Servers {
		_ = server.Stop(syscall.SIGKILL) // which it reports as a failure
	}
	if l.Store != nil {
		l.Store.Stop()
	}
	if l.Etcd != nil {
		l.Etcd.Stop()
	}
	return os.RemoveAll(l.dir)
}
