package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/indexfile"
	"github.com/stele/stele/datastore/results"
)

func newIndexesCommand() *cobra.Command {
	list := newDatabaseTool("list --project P", "List the composite indexes", 0)
	create := newDatabaseTool("create --project P INDEX_FILE", "Build the file's indexes that the database lacks, and wait for them", 1)
	cleanup := newDatabaseTool("cleanup --project P INDEX_FILE", "Delete the composite indexes that the file does not list", 1)
	yes := cleanup.Flags().BoolP("yes", "y", false, "do not ask")
	return newGroup("indexes", "List, create and clean up composite indexes",
		withIndexes(list, readOnly, func(*indexAdmin, []indexSummary) error { return nil }),
		withIndexes(create, readWrite, (*indexAdmin).create),
		withIndexes(cleanup, readWrite, func(a *indexAdmin, wanted []indexSummary) error { return a.cleanup(wanted, *yes) }))
}

// indexSummary is an index of a database, or of a file.
type indexSummary struct {
	ID         string `json:"id"`
	Definition string `json:"definition"`
	State      string `json:"state"`
	// Done and Estimated count the entities of a build.
	Done      int64  `json:"done,omitempty"`
	Estimated int64  `json:"estimated,omitempty"`
	Error     string `json:"error,omitempty"`

	spec *adminpb.Index
	// identity tells definitions apart, whatever their names hold.
	identity string
}

// summarize leaves out the indexes that the built-in ones make needless.
func summarize(specs []*adminpb.Index) ([]indexSummary, error) {
	summaries := []indexSummary{}
	for _, spec := range specs {
		composites, err := datastore.Composites([]*adminpb.Index{spec})
		if err != nil {
			return nil, err
		}
		for _, c := range composites {
			summaries = append(summaries, indexSummary{
				ID: spec.IndexId, Definition: c.String(), State: spec.State.String(), spec: spec, identity: fmt.Sprintf("%#v", c.Definition),
			})
		}
	}
	return summaries, nil
}

func (s indexSummary) isIn(others []indexSummary) bool {
	return slices.ContainsFunc(others, func(other indexSummary) bool {
		return other.identity == s.identity && other.spec.State != adminpb.Index_DELETING
	})
}

// indexAdmin is the admin API of one database.
type indexAdmin struct {
	databaseTool
	ctx        context.Context
	client     adminpb.DatastoreAdminClient
	operations longrunningpb.OperationsClient
}

// withIndexes makes a command that does work with the indexes of its file, and then lists the database's.
func withIndexes(t databaseTool, mode access, work func(a *indexAdmin, wanted []indexSummary) error) *cobra.Command {
	return t.connected(mode, func(conn *grpc.ClientConn, args []string) (err error) {
		var specs []*adminpb.Index
		if len(args) > 0 {
			specs, err = indexfile.Read(args[0])
		}
		wanted, invalid := summarize(specs)
		if err := cmp.Or(err, invalid); err != nil {
			return err
		}
		if strings.ContainsAny(t.db.ID, "&/") { // the header could not carry it
			return fmt.Errorf("%q is not the id of a database", t.db.ID)
		}
		ctx := metadata.AppendToOutgoingContext(t.Context(), "x-goog-request-params", "database_id="+t.db.ID)
		a := &indexAdmin{t, ctx, adminpb.NewDatastoreAdminClient(conn), longrunningpb.NewOperationsClient(conn)}
		if err := work(a, wanted); err != nil {
			return err
		}
		indexes, err := a.list()
		if err != nil {
			return err
		}
		return report(t.tool, indexes, func(out io.Writer) { writeIndexes(out, indexes) })
	})
}

func writeIndexes(out io.Writer, indexes []indexSummary) {
	rows := [][]string{{"ID", "INDEX", "STATE"}}
	for _, index := range indexes {
		if index.Error != "" {
			index.State += ": " + index.Error
		} else if index.Estimated > 0 {
			index.State += fmt.Sprintf(" (%d of %d)", index.Done, index.Estimated)
		}
		rows = append(rows, []string{index.ID, index.Definition, index.State})
	}
	writeRows(out, rows)
}

// list returns the indexes in the order in which they are built.
func (a *indexAdmin) list() ([]indexSummary, error) {
	response, err := a.client.ListIndexes(a.ctx, &adminpb.ListIndexesRequest{ProjectId: a.db.Project})
	indexes, invalid := summarize(response.GetIndexes())
	if err := cmp.Or(err, invalid); err != nil {
		return nil, err
	}
	slices.SortFunc(indexes, func(a, b indexSummary) int { return cmp.Or(len(a.ID)-len(b.ID), strings.Compare(a.ID, b.ID)) })
	for i := range indexes {
		if index := &indexes[i]; index.spec.State == adminpb.Index_CREATING || index.spec.State == adminpb.Index_ERROR {
			// An index that has been deleted since has no operation, and then shows no progress.
			operation, _ := a.operations.GetOperation(a.ctx, &longrunningpb.GetOperationRequest{Name: a.db.ResourceName() + "/operations/create-" + index.ID})
			var build adminpb.IndexOperationMetadata
			_ = operation.GetMetadata().UnmarshalTo(&build)
			index.Done, index.Estimated = build.GetProgressEntities().GetWorkCompleted(), build.GetProgressEntities().GetWorkEstimated()
			index.Error = operation.GetError().GetMessage()
		}
	}
	return indexes, nil
}

func (a *indexAdmin) create(wanted []indexSummary) error {
	present, err := a.list()
	if err != nil {
		return err
	}
	for _, index := range wanted {
		if !index.isIn(present) {
			fmt.Fprintln(a.ErrOrStderr(), "Creating", results.Printable(index.Definition))
			if _, err := a.client.CreateIndex(a.ctx, &adminpb.CreateIndexRequest{ProjectId: a.db.Project, Index: index.spec}); err != nil {
				return err
			}
		}
	}
	return a.poll(func() (bool, error) {
		present, err := a.list()
		for _, index := range present {
			switch state := index.spec.State; {
			case !index.isIn(wanted):
			case state == adminpb.Index_CREATING:
				if index.Estimated > 0 {
					a.showCount("building "+index.Definition, index.Done, index.Estimated)
				}
				return false, nil
			case state == adminpb.Index_ERROR:
				err = errors.Join(err, errors.New(results.Printable(index.Error)))
			}
		}
		return true, err
	})
}

func (a *indexAdmin) cleanup(wanted []indexSummary, isConfirmed bool) error {
	unlisted, err := a.list()
	if unlisted = slices.DeleteFunc(unlisted, func(index indexSummary) bool { return index.isIn(wanted) }); len(unlisted) == 0 {
		return err
	}
	fmt.Fprintln(a.ErrOrStderr(), "These indexes are not in the file and will be deleted; queries that need them will fail:")
	writeIndexes(a.ErrOrStderr(), unlisted)
	if err := a.confirmDeletion(isConfirmed); err != nil {
		return err
	}
	for _, index := range unlisted {
		_, err := a.client.DeleteIndex(a.ctx, &adminpb.DeleteIndexRequest{ProjectId: a.db.Project, IndexId: index.ID})
		if err != nil && status.Code(err) != codes.NotFound {
			return err
		}
	}
	return a.poll(func() (bool, error) {
		present, err := a.list()
		return !slices.ContainsFunc(present, func(index indexSummary) bool { return index.spec.State == adminpb.Index_DELETING }), err
	})
}
