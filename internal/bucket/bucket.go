// Package bucket makes S3 clients from a URL and the usual AWS variables and files.
package bucket

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"gopkg.in/ini.v1"
)

// Scheme starts the URL of a bucket or of something in it.
const Scheme = "s3://"

const (
	// connections is how many idle ones a client keeps, so that parallel readers reuse theirs.
	connections = 64
	// roleTime is how long a role's credentials may take. Off AWS nothing answers at that address.
	roleTime = 2 * time.Second
)

// Bucket is a client and a place in one bucket.
type Bucket struct {
	Client *minio.Client
	Name   string
	// Key is what follows the bucket's name and a slash in the URL, with nothing unescaped.
	Key string
}

// Split takes s3://name/key apart.
func Split(location string) (name, key string, err error) {
	rest, ok := strings.CutPrefix(location, Scheme)
	if !ok {
		return "", "", fmt.Errorf("%q does not start with %s", location, Scheme)
	}
	name, key, _ = strings.Cut(rest, "/")
	if err := s3utils.CheckValidBucketName(name); err != nil {
		return "", "", fmt.Errorf("%s: %w", location, err)
	}
	return name, key, nil
}

// Open returns a client for s3://name/key. It makes no request.
//
// The endpoint is AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL, the profile's
// endpoint_url, or else AWS. The region is AWS_REGION, AWS_DEFAULT_REGION or the
// profile's; on AWS itself the bucket is asked. Credentials come from the
// variables, the profile, or the role of the pod, container or machine, in that
// order, and without any the client is anonymous.
func Open(location string) (*Bucket, error) { return open(location, 0) }

// OpenWithoutRetries is Open for a caller that repeats failed requests itself.
func OpenWithoutRetries(location string) (*Bucket, error) { return open(location, 1) }

// open takes zero attempts for the client's default.
func open(location string, attempts int) (*Bucket, error) {
	name, key, err := Split(location)
	if err != nil {
		return nil, err
	}
	profile, err := readProfile()
	if err != nil {
		return nil, err
	}
	address := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), profile["endpoint_url"])
	region := cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), profile["region"])
	if address == "" {
		address, region = awsEndpoint(region), "" // a bucket need not be in its reader's region
	}
	endpoint, err := url.Parse(address)
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" || strings.Trim(endpoint.Path, "/") != "" {
		return nil, fmt.Errorf("the S3 endpoint %q is not of the form http://HOST:PORT or https://HOST", address)
	}
	secure := endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	transport.MaxIdleConnsPerHost = connections
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds: credentials.NewChainCredentials(providers()), Secure: secure, Region: region, Transport: transport,
		MaxRetries: attempts,
	})
	if err != nil {
		return nil, fmt.Errorf("the S3 endpoint %q: %w", address, err)
	}
	return &Bucket{Client: client, Name: name, Key: key}, nil
}

// awsEndpoint is an address in the part of AWS that holds region.
func awsEndpoint(region string) string {
	switch {
	case strings.HasPrefix(region, "cn-"):
		return "https://s3." + region + ".amazonaws.com.cn"
	case strings.HasPrefix(region, "us-gov-"):
		return "https://s3." + region + ".amazonaws.com"
	}
	return "https://s3.amazonaws.com"
}

func providers() []credentials.Provider {
	chain := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	role := &credentials.IAM{Client: &http.Client{Timeout: roleTime}}
	switch {
	case os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		role.Client = nil // this asks the token service, which is no metadata address and is further away
	case strings.EqualFold(strings.TrimSpace(os.Getenv("AWS_EC2_METADATA_DISABLED")), "true"):
		return chain
	}
	return append(chain, role)
}

// readProfile gives the settings of the profile in use, from the AWS configuration file if there is one.
func readProfile() (map[string]string, error) {
	path := os.Getenv("AWS_CONFIG_FILE")
	if home, err := os.UserHomeDir(); path == "" && err == nil {
		path = filepath.Join(home, ".aws", "config")
	}
	config, err := ini.LoadSources(ini.LoadOptions{AllowNestedValues: true}, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	section := "profile " + cmp.Or(os.Getenv("AWS_PROFILE"), "default")
	if section == "profile default" && !config.HasSection(section) {
		section = "default"
	}
	return config.Section(section).KeysHash(), nil
}
