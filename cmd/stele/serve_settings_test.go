package main

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func parseServe(t *testing.T, config string, args ...string) (serveSettings, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "stele.yaml")
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("STELE_CONFIG", file)
	var settings serveSettings
	err := settings.parse(settings.flags(), args)
	settings.config.applied = nil
	return settings, err
}

var alone = memberSettings{
	clusterFlags: clusterFlags{name: "default"}, cacheDir: "./stele-cache", cacheSize: 10 << 30,
	lease: 5 * time.Second, grace: time.Hour, history: 5 * time.Minute,
}

func TestServeDefaults(t *testing.T) {
	want := serveSettings{data: "./stele-data", listen: "127.0.0.1:8086", memory: 2 << 30, splitSize: 4 << 30, drainTime: 2 * time.Second, member: alone}
	if got, err := parseServe(t, ""); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestServeFlagOverridesVariableOverridesFile(t *testing.T) {
	t.Setenv("STELE_SPLIT_SIZE", "2MB")
	t.Setenv("STELE_MEMORY", "2GiB")
	got, err := parseServe(t, "data: kept\nemulator: true\nsplit-size: 1MB\nmemory: 1GiB\n", "--memory=3GiB")
	want := serveSettings{data: "kept", listen: "127.0.0.1:8086", memory: 3 << 30, splitSize: 2e6, emulator: true, drainTime: 2 * time.Second, member: alone}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestServeRefusesBadSettings(t *testing.T) {
	for _, c := range []struct{ config, args, says string }{
		{config: "memroy: 1GiB", says: "memroy"},
		{config: "memory: lots", says: "512MiB"},
		{config: "data:", says: "--data is empty"},
		{config: "[", says: "YAML"},
		{args: "--split-size 0", says: "above zero"},
		{args: "--colour", says: "colour"},
		{args: "somewhere", says: "somewhere"},
		{args: "--etcd 127.0.0.1:1", says: "needs --store"},
		{args: "--etcd= --store file:///d", says: "--etcd is empty"},
		{args: "--store file:///d", says: "--store is for a cluster"},
		{config: "lease: 10s", says: "--lease is for a cluster"},
		{args: "--etcd 127.0.0.1:1 --store file:///d --data d", says: "--data cannot go with --etcd"},
		{args: "--etcd 127.0.0.1:1 --store file:///d --etcd-user u", says: "STELE_ETCD_PASSWORD"},
		{args: "--etcd 127.0.0.1:1 --store file:///d --gc-grace 0", says: "--gc-grace must be above zero"},
		{args: "--config absent.yaml", says: "absent.yaml"},
	} {
		if _, err := parseServe(t, c.config, strings.Fields(c.args)...); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestServeListensBeyondLoopbackOnlyIfInsecure(t *testing.T) {
	for listen, loopback := range map[string]bool{
		"127.0.0.1:1": true, "[::1]:1": true, "localhost:1": true,
		"": false, ":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false,
	} {
		for _, insecure := range []bool{false, true} {
			settings := serveSettings{listen: listen, insecure: insecure}
			_, err := settings.listenAddress()
			if (err == nil) != (loopback || insecure) || err != nil && !strings.Contains(err.Error(), "--insecure") {
				t.Errorf("%q, insecure %v: %v", listen, insecure, err)
			}
		}
	}
}
