package worker

import (
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
)

// inherited are the variables that every command gets from this process. The list says
// what passes, not what is held back, since any other may hold one of the server's secrets.
var inherited = strings.Fields(`
	PATH HOME USER LOGNAME TMPDIR TZ LANG LC_ALL LC_CTYPE XDG_CACHE_HOME LD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR
	GOROOT GOPATH GOCACHE GOMODCACHE JAVA_HOME NODE_PATH PYTHONPATH VIRTUAL_ENV GOOGLE_CLOUD_PROJECT
	GCE_METADATA_HOST GCE_METADATA_IP METADATA_SERVER_DETECTION NO_GCE_CHECK`)

// Server is how workers reach the Stele that runs them.
type Server struct {
	Addr        net.Addr
	TLS, Tokens bool
}

func (s Server) variables() []string {
	listening, ok := s.Addr.(*net.TCPAddr)
	if !ok {
		return nil
	}
	addr := listening.String()
	if listening.IP.IsUnspecified() {
		addr = loopback(listening.Port)
	}
	switch {
	case s.TLS:
		return []string{"STELE_URL=https://" + addr}
	case s.Tokens: // a client that is told of an emulator sends no token
		return []string{"STELE_URL=http://" + addr}
	}
	return []string{
		"STELE_URL=http://" + addr, "DATASTORE_EMULATOR_HOST=" + addr, "BIGTABLE_EMULATOR_HOST=" + addr, "CLOUD_TASKS_EMULATOR_HOST=" + addr,
	}
}

// environment returns an instance's variables. Of two with one name, the later counts.
func (c Config) environment(server Server, instance string, port int) []string {
	var env []string
	for _, name := range slices.Concat(inherited, c.InheritEnv) {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	env = append(env, server.variables()...)
	env = append(env, "HOST=127.0.0.1", "GAE_SERVICE="+c.Name, "GAE_INSTANCE="+instance, "PYTHONUNBUFFERED=1")
	for name, value := range c.Env {
		env = append(env, name+"="+value)
	}
	return append(env, "PORT="+strconv.Itoa(port))
}

func (c Config) checkEnv() error {
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		if name == "PORT" {
			return badSetting("env", "cannot set PORT, which differs for each instance")
		}
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(c.Env[name], "\x00") {
			return badSetting("env", "has %q, which cannot be a variable", name)
		}
	}
	for _, name := range c.InheritEnv {
		if name == "" || strings.ContainsAny(name, "=, ") {
			return badSetting("inherit-env", "wants a list of names, not %q", name)
		}
	}
	return nil
}
