package manifest

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/stele/stele/internal/base"
)

// Empty files that mark a directory as something other than a store.
const (
	BackupMark     = "BACKUP"
	UnfinishedMark = "UNFINISHED" // a restore or a salvage is filling it
)

// CheckMarks refuses to open a directory whose names include a mark that forbids it.
func CheckMarks(names []string, readOnly bool) error {
	switch {
	case slices.Contains(names, UnfinishedMark):
		return fmt.Errorf("%w: a restore or salvage into the directory did not finish; run it again", base.ErrInvalid)
	case !slices.Contains(names, BackupMark):
		return nil
	case !slices.Contains(names, FileName):
		return fmt.Errorf("%w: the directory is a backup that never finished or has lost its %s", base.ErrInvalid, FileName)
	case !readOnly:
		return fmt.Errorf("%w: the directory is a backup; restore it, or open it read-only", base.ErrInvalid)
	}
	return nil
}

// Image is all of a store but its table and large-value files, as it travels to a backup.
type Image struct {
	Format uint32 `json:"format"`
	Edit
	// Commits are the payloads of the log's records.
	Commits [][]byte `json:"commits,omitempty"`
}

// ParseImage reads the JSON form of an Image.
func ParseImage(data []byte) (*Image, error) {
	var image Image
	if err := json.Unmarshal(data, &image); err != nil {
		return nil, err
	}
	if err := base.CheckFormat("the source", image.Format); err != nil {
		return nil, err
	}
	return &image, image.validate()
}
