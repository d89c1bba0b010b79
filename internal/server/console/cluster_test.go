package console_test

import (
	"testing"

	tablepb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele"
	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/internal/membertest"
	"github.com/stele/stele/internal/server/colmetahttp"
)

func TestClusterPageFollowsTheServers(t *testing.T) {
	c := membertest.New(t, stele.Options{}).Grow(3)
	conn, err := c.Servers[0].Dial()
	must(t, err)
	defer conn.Close()
	s := server{t: t, client: pb.NewDatastoreClient(conn)}
	for _, project := range []string{"shop", "blog", "billing"} {
		s.put(project, s.entity("Order", "of-"+project, ""))
	}
	_, err = colmetahttp.NewClient(t.Context(), c.Servers[0].Addr).Commit(t.Context(), image, colmeta.Change{Settings: map[string]string{"a": "b"}})
	must(t, err)
	_, err = tablepb.NewBigtableTableAdminClient(conn).CreateTable(t.Context(), message[tablepb.CreateTableRequest](t,
		`{"parent": "projects/fleet/instances/main", "tableId": "events", "table": {}, "initialSplits": [{"key": "ZGV2aWNlIzM="}, {"key": "ZGV2aWNlIzc="}]}`))
	must(t, err)

	entry := c.Away("datastore/shop/")
	b := openTab(t, "http://"+entry.Addr)
	b.click("Cluster")
	b.see("the load calls for", "master", "this one", "shop", "billing", image, "events", "device#3 → device#7", "Bigtable catalog", "3 tablets among them")
	b.expect(3+8, "tbody tr")
	b.lacks(`\x00`)
	b.photograph("cluster")

	// The other pages show what other servers hold.
	b.visit("entities", "project", "shop", "kind", "Order")
	b.see("of-shop")
	b.visit("storage", "project", "shop")
	b.see("Order")
	b.visit("tables", "project", "fleet")
	b.see("events")
	b.visit("colmeta")
	b.see(image)

	first := c.State().Servers[0]
	b.visit("cluster", "server", first.ID.String())
	b.expect(1, "tr.current")
	b.click("All")
	b.expect(0, "tr.current")
	for _, other := range c.Servers {
		if other != entry {
			must(t, other.Close())
		}
	}
	b.expect(1+8, "tbody tr")
	b.lacks("failing over")
}

func TestClusterPageOfOneMachine(t *testing.T) {
	b := openTab(t, serve(t, stele.Options{}).origin)
	b.click("Cluster")
	b.see("This server runs alone", "--etcd")
}
