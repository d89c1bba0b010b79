package tablet

import (
	"context"
	"encoding/base64"
	"strings"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"
)

// FeaturesHeader is the metadata key under which a client says what it understands.
const FeaturesHeader = "bigtable-features"

type featuresKey struct{}

// WithFeatures passes on the value of a request's [FeaturesHeader]. Only reads
// use it, and one that cannot be parsed announces nothing.
func WithFeatures(ctx context.Context, header string) context.Context {
	return context.WithValue(ctx, featuresKey{}, header)
}

func features(ctx context.Context) *bigtablepb.FeatureFlags {
	header, _ := ctx.Value(featuresKey{}).(string)
	wire, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(header, "="))
	flags := &bigtablepb.FeatureFlags{}
	if err != nil || proto.Unmarshal(wire, flags) != nil {
		return nil
	}
	return flags
}
