package store

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"

	"github.com/minio/minio-go/v7"

	"github.com/stele/stele/internal/bucket"
)

// partSize is above the size of nearly every file, so that an upload is one
// request and a server that dies leaves no parts behind.
const partSize = 1 << 30

type s3Backend struct {
	*bucket.Bucket
	prefix   string
	partSize int64
}

func openS3(location string) (Backend, error) {
	b, err := bucket.OpenWithoutRetries(location)
	if err != nil {
		return nil, err
	}
	prefix := strings.Trim(b.Key, "/")
	if prefix != "" {
		prefix += "/"
	}
	return &s3Backend{Bucket: b, prefix: prefix, partSize: partSize}, nil
}

func (b *s3Backend) Put(ctx context.Context, key string, body *io.SectionReader, progress func()) error {
	_, err := b.Client.PutObject(ctx, b.Name, b.prefix+key, body, body.Size(), minio.PutObjectOptions{
		// With an MD5 of each part, the client would hold whole parts in memory.
		PartSize: uint64(b.partSize), SendContentMd5: body.Size() <= b.partSize, DisableContentSha256: true, Progress: progressMeter(progress),
	})
	return translate(err)
}

func (b *s3Backend) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	var opts minio.GetObjectOptions
	if length >= 0 {
		if err := opts.SetRange(offset, offset+length-1); err != nil {
			return nil, err
		}
	}
	body, _, _, err := minio.Core{Client: b.Client}.GetObject(ctx, b.Name, b.prefix+key, opts)
	if minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return http.NoBody, nil
	}
	return body, translate(err)
}

func (b *s3Backend) Head(ctx context.Context, key string) error {
	_, err := b.Client.StatObject(ctx, b.Name, b.prefix+key, minio.StatObjectOptions{})
	return translate(err)
}

func (b *s3Backend) List(ctx context.Context, folder string, visit func(string, int64)) error {
	for object := range b.Client.ListObjectsIter(ctx, b.Name, minio.ListObjectsOptions{Prefix: b.prefix + folder, Recursive: true}) {
		if object.Err != nil {
			return translate(object.Err)
		}
		visit(strings.TrimPrefix(object.Key, b.prefix), object.Size)
	}
	return ctx.Err()
}

func (b *s3Backend) Delete(ctx context.Context, key string) error {
	return translate(b.Client.RemoveObject(ctx, b.Name, b.prefix+key, minio.RemoveObjectOptions{}))
}

func translate(err error) error {
	switch response := minio.ToErrorResponse(err); {
	case response.Code == minio.NoSuchKey:
		return fs.ErrNotExist
	case response.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%w: %w", fs.ErrPermission, err)
	}
	return err
}
