// Package buckettest runs SeaweedFS on loopback, for tests that need an S3 store.
package buckettest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/stele/stele/internal/bucket"
	"github.com/stele/stele/internal/daemon"
	"github.com/stele/stele/internal/programs"
)

// grpcOffset is how far above each of its ports SeaweedFS takes another.
const grpcOffset = 10000

// Environment gives the variables that, added to this process's, leave no AWS
// setting but an endpoint, and no way to a metadata address.
func Environment(endpoint string) []string {
	var variables []string
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			variables = append(variables, name+"=")
		}
	}
	return append(variables, "AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE="+os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE="+os.DevNull, "AWS_ENDPOINT_URL="+endpoint)
}

// Isolate gives the test the Environment.
func Isolate(t testing.TB, endpoint string) {
	for _, variable := range Environment(endpoint) {
		name, value, _ := strings.Cut(variable, "=")
		if value == os.DevNull {
			value = filepath.Join(t.TempDir(), "absent") // the test may write it
		}
		t.Setenv(name, value)
	}
}

// Start runs a store until the test ends, points the AWS variables at it, and
// gives its one empty bucket. It skips the test if SeaweedFS is not installed.
func Start(t testing.TB, name string) *bucket.Bucket {
	t.Helper()
	return start(t, name, "")
}

// The users of a store from StartSigned. Each one's name is also its access key and its secret.
const Writer, Reader = "writer", "reader"

// StartSigned is Start for a store that takes only signed requests. The variables are the Writer's.
func StartSigned(t testing.TB, name string) *bucket.Bucket {
	t.Helper()
	return start(t, name, Writer)
}

// SignAs sets the credentials of the clients that are made from now on.
func SignAs(t testing.TB, user string) {
	t.Setenv("AWS_ACCESS_KEY_ID", user)
	t.Setenv("AWS_SECRET_ACCESS_KEY", user)
}

func start(t testing.TB, name, user string) *bucket.Bucket {
	t.Helper()
	store, err := run(programs.Find(t, "seaweedfs", "weed"), name, user)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Stop)
	Isolate(t, "http://"+store.Addr)
	SignAs(t, user)
	b, err := bucket.Open(bucket.Scheme + name)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// Store is a running SeaweedFS.
type Store struct {
	*daemon.Service
	Client *minio.Client
}

// Run starts the program weed with one empty bucket.
func Run(weed, name string) (*Store, error) { return run(weed, name, "") }

const identities = `{"identities": [
	{"name": "writer", "credentials": [{"accessKey": "writer", "secretKey": "writer"}], "actions": ["Admin"]},
	{"name": "reader", "credentials": [{"accessKey": "reader", "secretKey": "reader"}], "actions": ["Read", "List"]}]}`

// run asks for signatures if there is a user.
func run(weed, name, user string) (*Store, error) {
	port, err := daemon.FreePort(0, 1, 2, 3, grpcOffset, grpcOffset+1, grpcOffset+2, grpcOffset+3)
	if err != nil {
		return nil, err
	}
	addr := daemon.Loopback(port + 3)
	client, err := minio.New(addr, &minio.Options{Creds: credentials.NewStaticV4(user, user, "")})
	if err != nil {
		return nil, err
	}
	service, err := daemon.StartService(addr, func(dir string) *exec.Cmd {
		cmd := exec.Command(weed, "-logdir="+dir, "server", "-dir="+dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
			fmt.Sprint("-master.port=", port), fmt.Sprint("-volume.port=", port+1), fmt.Sprint("-filer.port=", port+2),
			"-s3", fmt.Sprint("-s3.port=", port+3), "-s3.port.iceberg=0", "-s3.iam=false",
			"-master.volumeSizeLimitMB=256", "-volume.max=64", "-volume.preStopSeconds=0",
			"-filer.localSocket="+dir+"/f.sock", "-s3.localSocket="+dir+"/s.sock")
		if config := dir + "/s3.json"; user != "" {
			cmd.Args, cmd.Err = append(cmd.Args, "-s3.config="+config), os.WriteFile(config, []byte(identities), 0o600)
		}
		return cmd
	}, func() error {
		// The client itself would wait ever longer between tries.
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		_ = conn.Close()
		return makeBucket(context.Background(), client, name)
	})
	if err != nil {
		return nil, err
	}
	return &Store{service, client}, nil
}

// makeBucket returns once the bucket takes writes. SeaweedFS 4.18 takes one, and
// then holds the next until it has run for 15 seconds.
func makeBucket(ctx context.Context, client *minio.Client, name string) error {
	const key = "probe"
	if err := client.MakeBucket(ctx, name, minio.MakeBucketOptions{}); err != nil && minio.ToErrorResponse(err).Code != minio.BucketAlreadyOwnedByYou {
		return err
	}
	for range 2 {
		if _, err := client.PutObject(ctx, name, key, strings.NewReader(key), int64(len(key)), minio.PutObjectOptions{}); err != nil {
			return err
		}
	}
	return client.RemoveObject(ctx, name, key, minio.RemoveObjectOptions{})
}
