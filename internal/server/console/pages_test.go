package console_test

import (
	"fmt"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"github.com/chromedp/chromedp"

	"github.com/stele/stele"
)

func TestEmptyPagesSayHowToStart(t *testing.T) {
	s := serve(t, stele.Options{})
	b := openTab(t, s.origin)
	b.see("No requests yet", "export DATASTORE_EMULATOR_HOST="+strings.TrimPrefix(s.origin, "http://"), "Queue", "Memory", "of 2 GiB")
	for _, page := range [][2]string{
		{"Requests", "No requests yet"}, {"Entities", "stele datastore import"}, {"Indexes", "--index-file"}, {"Storage", "stele datastore import"},
		{"Tables", "createtable"}, {"Rows", "createtable"}, {"Pruning", "stele colmeta add"},
		{"Queues", "--queue-file"}, {"Schedules", "--cron-file"}, {"Instances", "No worker services"},
	} {
		b.click(page[0])
		b.until(`document.querySelector('h1').textContent === %s`, page[0])
		b.see(page[1])
	}
	b.visit(image)
	b.see("There is no such page")
	b.visit("entity", "project", "p", "key", "[")
	b.see("damaged key")
	b.visit("requests", "call", "99999")
	b.see("no longer on record")
}

func TestThemeKeyboardAndLostServer(t *testing.T) {
	s := serve(t, stele.Options{})
	b := openTab(t, s.origin)
	b.do(chromedp.KeyEvent("\t\t\t\t\r")) // past the skip link, the name and the overview
	b.see("Choose a call")
	b.until(`document.activeElement.tagName === 'MAIN'`)

	const isDark = `parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 128`
	b.prefer("dark")
	b.until(isDark)
	b.prefer("light")
	b.until("!(" + isDark + ")")
	b.click("Use the dark theme")
	b.do(chromedp.Reload())
	b.until(isDark)
	b.click("Use the light theme")
	b.until("!(" + isDark + ")")

	b.click("Overview")
	b.see("Latency")
	must(t, s.Close())
	b.see("These figures are out of date")
	b.click("Requests")
	b.see("The server is unavailable", "Try again")
}

func TestOverviewAndRequests(t *testing.T) {
	s := serve(t, stele.Options{})
	b := openTab(t, s.origin)
	entity := s.entity(script, image, "")
	s.put("shop", entity)
	b.see("1 in the last minute") // the page refreshes by itself, and its own polls do not count
	b.until(`/[ML]\d+ 75\.00/.test(document.querySelector('.line.teal').getAttribute('d'))`)

	begun, err := s.client.BeginTransaction(t.Context(), &pb.BeginTransactionRequest{ProjectId: "shop"})
	must(t, err)
	_, err = s.client.Lookup(t.Context(), &pb.LookupRequest{ProjectId: "shop", Keys: []*pb.Key{entity.GetKey()},
		ReadOptions: &pb.ReadOptions{ConsistencyType: &pb.ReadOptions_Transaction{Transaction: begun.GetTransaction()}}})
	must(t, err)
	commit := upserts("shop", "", s.entity(script, image, `"n": {"integerValue": 1}`))
	commit.Mode, commit.TransactionSelector = pb.CommitRequest_TRANSACTIONAL, &pb.CommitRequest_Transaction{Transaction: begun.GetTransaction()}
	_, err = s.client.Commit(t.Context(), commit)
	must(t, err)

	b.visit("requests")
	b.see(script)
	b.click("Datastore.Lookup")
	b.see("Transaction of 3 calls", "log sync")
	b.expect(3, ".waterfall .call")
	b.click("Slowest")
	b.expect(0, ".waterfall")
	b.expect(4, "tbody tr")
	b.click("Advice")
	b.see("Nothing to point out")

	var many []*pb.Entity
	for i := range 1500 {
		many = append(many, s.entity(image, fmt.Sprint(i), ""))
	}
	s.put("shop", many...)
	_, err = s.client.RunQuery(t.Context(), message[pb.RunQueryRequest](t, `{"projectId": "shop", "query": {"kind": [{"name": %q}], "offset": 1400, "limit": 1}}`, image))
	must(t, err)
	b.click("Refresh")
	b.see("large offset")
	b.click("See the timeline")
	b.see("1,400 skipped by offset", image)

	b.click("Recent")
	b.click("Datastore.Lookup")
	b.see("Transaction of 3 calls")
	for range 300 { // the server forgets what the list shows
		s.get("shop", entity.GetKey())
	}
	b.click("Datastore.BeginTransaction")
	b.until(`document.querySelector('.call.current:nth-child(2)')?.textContent.includes('BeginTransaction')`)
	b.expect(3, ".waterfall .call")
}

func TestTablesAndRows(t *testing.T) {
	s := serve(t, stele.Options{})
	table := s.createTable("shop", "events", script, "user#20")
	s.createTable("shop", "unused")
	for i := range 60 {
		s.setRow(table, fmt.Sprintf("user#%02d", i), setCell("f", "name", 2000, "newer"), setCell("f", "name", 1000, "older"))
	}
	must(t, s.Engine().Flush())
	s.setRow(table, script, setCell("f", image, 1_700_000_000_123_000, script+"é"))
	s.setRow(table, "z\xff\x00\\", setCell("f", "n", 0, "\x00\x00\x00\x00\x00\x00\x01\x00"), setCell("f", "text", 0, "a\u202eb"))
	wide := []*bigtablepb.Mutation{setCell("f", "a", 0, strings.Repeat("x", 5<<20)), setCell("f", "b", 0, strings.Repeat("y", 100<<10))}
	for i := range 148 {
		wide = append(wide, setCell("f", fmt.Sprintf("c%03d", i), 0, "v"))
	}
	s.setRow(table, "wide", wide...)

	b := openTab(t, s.origin)
	b.click("Tables")
	b.click("events")
	b.see("Tablet 3", script+" → user#20", "beyond 3 versions or older than 30 days", "1 file")
	b.expect(2, ".run .teal")
	b.click("Browse rows")
	b.see(script+"é", "f:"+image, "2023-11-14 22:13:20.123", "25 rows", "user#23")
	b.lacks("older", "user#24")
	b.click("Next")
	b.see("user#24", "user#48")
	b.click("Next")
	b.see("13 rows", "5 MiB, too large to show", "100 KiB in all", `z\xff\x00\`, "int64 256", `a\xe2\x80\xaeb`)
	b.click("Previous")
	b.see("user#24")

	b.choose(byID("versions"), "all")
	b.enter("prefix", "user#1")
	b.see("10 rows", "older")
	b.typeIn(byID("from"), "user#13")
	b.enter("to", "user#15")
	b.see("2 rows", "user#13", "user#14")
	b.enter("prefix", "nobody")
	b.see("No row has such a key")
	b.enter("prefix", `a\q`)
	b.see(`write a byte as \xff`)

	b.visit("rows", "prefix", `z\xff`)
	b.click(`z\xff\x00\`)
	b.see("Cells 1 to 2")
	b.visit("rows", "prefix", "wide")
	b.click("More cells…")
	b.see("Cells 1 to 100")
	b.click("Next")
	b.see("Cells 101 to 150", "c147")
	b.choose(byID("table"), "main/unused")
	b.see("This table is empty")
}

func TestPruning(t *testing.T) {
	s := serve(t, stele.Options{})
	s.catalog("few", image, "/lake/"+script, 20, 2)
	s.catalog("many", "n", "/lake", 10_000, 100)
	b := openTab(t, s.origin)
	b.click("Pruning")
	b.see("40 of 40 row groups left", image, "/lake/"+script+"/0.parquet")
	b.enter("where", `"`+image+`" BETWEEN 5 AND 8`)
	b.see("90%", "4 of 40 row groups left", "/2.parquet")
	b.until(`[...document.querySelectorAll('.blocks i')].flatMap((square, i) => square.className ? [i] : []).join() === '5,6,7,8'`)
	b.until(`document.activeElement.id === 'where'`)
	b.enter("where", "'😀' = 'x' OR\n'😀' = nowhere")
	b.until(`document.querySelector('.place mark')?.textContent === 'nowhere'`)

	b.choose(byID("table"), "many")
	b.see("Each square is 667 row groups")
	b.enter("where", "n < 1000")
	b.see("1,000 of 1,000,000 row groups left")
	b.expect(1500, ".blocks i")
	b.expect(1, ".blocks .kept")
	b.expect(1, ".blocks .partly")
}

func TestNarrowWindowNeedsNoSidewaysScrolling(t *testing.T) {
	s := serve(t, stele.Options{})
	long := strings.Repeat("long", 50)
	s.put("shop", s.entity(long, long, `%q: {"stringValue": %q}`, long, long))
	s.setRow(s.createTable("shop", "events", long), long, setCell("f", long, 0, long))
	s.catalog("t", long, "/"+long, 2, 1)
	b := openTab(t, s.origin)
	b.do(chromedp.EmulateViewport(390, 800))
	for _, page := range [][]string{
		{"overview"}, {"requests", "of", "shop", "call", "1"}, {"entities"}, {"indexes"}, {"storage"}, {"rows"}, {"colmeta"},
		{"tables", "instance", "main", "table", "events"}, {"entity", "project", "shop", "key", fmt.Sprintf(`[{"kind": %q, "name": %q}]`, long, long)},
	} {
		b.visit(page[0], page[1:]...)
		b.expect(0, ".notice.bad")
		if width := evaluate[int](b, `document.documentElement.scrollWidth`); width > 390 {
			t.Errorf("%s is %d pixels wide", page[0], width)
		}
	}
}
