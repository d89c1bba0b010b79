package console_test

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/server/access"
)

// protected serves the projects shop and secret, and returns a token for each grant.
func protected(t *testing.T, grants ...string) (server, []string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "tokens")
	var tokens []string
	for i, grant := range grants {
		token, err := access.AddToken(file, []string{"ada", "bo"}[i], []string{grant})
		must(t, err)
		tokens = append(tokens, token)
	}
	s := serve(t, stele.Options{Access: stele.Access{Tokens: file}})
	for _, project := range []string{"shop", "secret"} {
		s.put(project, s.entity("Task", project+" task", `"title": {"stringValue": "%s title"}`, project))
		s.setRow(s.createTable(project, "events"), project+" row", setCell("f", "q", 0, "v"))
	}
	s.catalog("secret", "n", "/secret", 1, 1)
	return s, tokens
}

func TestSigningIn(t *testing.T) {
	s, tokens := protected(t, "read:shop", "write:*")
	s.put("shop", s.entity("Task", "long", `"items": {"arrayValue": {"values": [%s{"stringValue": "the last item"}]}}`, strings.Repeat(`{"nullValue": null},`, 100)))
	b := openTab(t, s.origin)
	b.see("Sign in to Stele")
	b.photograph("signin")
	b.enter("token", "not-a-token")
	b.see("does not accept that token")
	b.enter("token", " "+tokens[0]+" ")
	b.see("ada", "Latency")
	b.lacks("Pruning", "Instances", "All projects", "Memtables")
	for _, page := range [][2]string{
		{"Requests", "Datastore.Commit"}, {"Rows", "shop row"}, {"Tables", "Browse rows"}, {"Indexes", "No composite"}, {"Storage", "Properties of Task"}, {"Entities", "shop task"},
	} {
		b.click(page[0])
		b.see(page[1])
		b.lacks("secret", "New entity")
	}
	b.click(`"shop task"`)
	b.see("Read only", "shop title")
	b.lacks("Save", "Delete", "Add a property")
	b.expect(0, "main :is(button, input, select, textarea):enabled")
	b.photograph("read-only")
	b.click("Entities")
	b.click(`"long"`)
	b.click("Show more (1 left)")
	b.see("the last item")
	b.visit("entities", "project", "secret")
	b.see("Your token does not allow this")

	b.click("Sign out")
	b.see("Sign in to Stele")
	b.do(chromedp.Reload())
	b.enter("token", tokens[1])
	b.see("All projects", "Pruning")
	b.visit("entities", "project", "secret")
	b.see("secret task", "New entity")
	b.visit("tables", "project", "unused")
	b.see("stele proxy --listen 127.0.0.1:8087", "--token-file", "export BIGTABLE_EMULATOR_HOST=127.0.0.1:8087")
}

func fetch(t *testing.T, url, token string) (status int, header http.Header, body string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := http.DefaultClient.Do(req)
	must(t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	must(t, err)
	return resp.StatusCode, resp.Header, string(data)
}

func TestCallsKeepToTheirProject(t *testing.T) {
	s, tokens := protected(t, "read:shop")
	expect := func(want int, call, token string) {
		t.Helper()
		status, _, body := fetch(t, s.origin+"/console/api/"+call, token)
		if status != want || status == http.StatusOK && strings.Contains(body, "secret") {
			t.Errorf("%s: got %d %s, want %d", call, status, body, want)
		}
	}
	expect(http.StatusOK, "projects", tokens[0])
	expect(http.StatusUnauthorized, "projects", "")
	for _, name := range []string{"series", "calls", "timeline", "tables", "table", "rows", "storage", "queues", "schedules"} {
		call := name + "?instance=main&table=events&call=1"
		expect(http.StatusOK, call+"&project=shop&project=secret", tokens[0])
		expect(http.StatusUnauthorized, call+"&project=shop", "")
		expect(http.StatusForbidden, call+"&project=secret", tokens[0])
		expect(http.StatusForbidden, call, tokens[0])
	}
	for _, name := range []string{"status", "workers", "colmeta/tree", "colmeta/coverage"} {
		expect(http.StatusForbidden, name+"?project=shop&table=secret&version=1", tokens[0])
	}
	expect(http.StatusBadRequest, "tasks?project=shop&queue=projects/secret/locations/l/queues/default", tokens[0])
	expect(http.StatusNotFound, "timeline?project=shop&call=2", tokens[0]) // the other project's commit
	expect(http.StatusNotFound, "rows?project=shop&instance=main&table=none", tokens[0])
	for _, bad := range []string{"start=!", "versions=0", "versions=x", "skip=-1", "start=Yg==&end=YQ=="} {
		expect(http.StatusBadRequest, "rows?project=shop&instance=main&table=events&"+bad, tokens[0])
	}
}

func TestFilesAreConfined(t *testing.T) {
	s, _ := protected(t, "read:shop")
	for path, want := range map[string]int{"": 200, "app.js": 200, "lib/": 404, "none.js": 404, "%2e%2e/console.go": 404, "api/status": 401} {
		status, header, _ := fetch(t, s.origin+"/console/"+path, "")
		policy := header.Get("Content-Security-Policy")
		if status != want || !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%q: got %d with the policy %q, want %d", path, status, policy, want)
		}
	}
}

// The other browser tests rest on these being noticed.
func TestFaultsOfAPageAreNoticed(t *testing.T) {
	b := openTab(t, serve(t, stele.Options{}).origin)
	for _, fault := range [][2]string{
		{`document.body.innerHTML = '<b>markup</b>'`, "TrustedHTML"},
		{`document.body.setAttribute('style', 'top: 0')`, "Content Security Policy"},
		{`undefinedFunction()`, "undefinedFunction"},
	} {
		evaluate[int](b, `setTimeout(() => { `+fault[0]+` })`)
		b.expectFault(fault[1])
	}
}
