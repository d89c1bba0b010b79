package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/stele/stele/internal/cluster"
)

// etcdPasswordVariable is no flag, since a command line is public.
const etcdPasswordVariable = "STELE_ETCD_PASSWORD"

// clusterFlags say where a cluster is.
type clusterFlags struct {
	endpoints             list
	name, store, logStore string
	ca, cert, key, user   string
}

func (c *clusterFlags) add(flags *flag.FlagSet) {
	flags.Var(&c.endpoints, "etcd", "use the cluster whose etcd is at `ENDPOINTS`, such as 10.0.0.1:2379,10.0.0.2:2379")
	flags.StringVar(&c.store, "store", "", "the cluster keeps its files at `URL`: s3://bucket/prefix or file:///shared/dir")
	flags.StringVar(&c.logStore, "log-store", "", "the cluster keeps its logs at `URL`, and not in --store")
	flags.StringVar(&c.name, "cluster", cluster.DefaultName, "the cluster's `NAME` in etcd")
	flags.StringVar(&c.ca, "etcd-ca", "", "reach etcd by TLS, trusting the authorities in the PEM `FILE`")
	flags.StringVar(&c.cert, "etcd-cert", "", "show etcd the certificate in the PEM `FILE`")
	flags.StringVar(&c.key, "etcd-key", "", "that certificate's key, in a PEM `FILE`")
	flags.StringVar(&c.user, "etcd-user", "", "log in to etcd as `NAME`, with the password in "+etcdPasswordVariable)
}

func (c *clusterFlags) isGiven() bool { return len(c.endpoints.items()) > 0 }

// check refuses flags that mean nothing together. Those in more also need --etcd.
func (c *clusterFlags) check(given map[string]bool, more ...string) error {
	switch {
	case c.isGiven() && c.store == "":
		return errors.New("--etcd needs --store, such as s3://bucket/prefix or file:///shared/dir")
	case c.isGiven() && given["data"]:
		return errors.New("--data cannot go with --etcd: a cluster keeps its data in --store; stele backup and restore move data between the two")
	case c.user != "" && os.Getenv(etcdPasswordVariable) == "":
		return errors.New("--etcd-user needs a password in " + etcdPasswordVariable)
	case c.isGiven():
		return nil
	case given["etcd"]: // an unset shell variable must not start a server on its own
		return errors.New("--etcd is empty")
	}
	for _, name := range append(strings.Fields("store log-store cluster etcd-ca etcd-cert etcd-key etcd-user"), more...) {
		if given[name] {
			return fmt.Errorf("--%s is for a cluster, and needs --etcd", name)
		}
	}
	return nil
}

func (c *clusterFlags) config() cluster.Config {
	etcd := cluster.Etcd{Endpoints: c.endpoints.items(), CA: c.ca, Cert: c.cert, Key: c.key, User: c.user}
	if c.user != "" {
		etcd.Password = os.Getenv(etcdPasswordVariable)
	}
	return cluster.Config{Etcd: etcd, Name: c.name, Store: c.store, LogStore: c.logStore}
}
