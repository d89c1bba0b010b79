package tasks

import (
	"fmt"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/internal/tasks/internal/rules"
)

func define(queues []*pb.Queue) (definitions map[string]*pb.Queue, err error) {
	if queues == nil {
		return nil, nil
	}
	definitions = map[string]*pb.Queue{}
	for _, q := range queues {
		if definitions[q.GetName()] != nil {
			return nil, fmt.Errorf("queue %q is defined twice", q.Name)
		}
		if definitions[q.GetName()], err = rules.Define(q); err != nil {
			return nil, fmt.Errorf("queue %q: %w", q.GetName(), err)
		}
	}
	return definitions, nil
}

// applyDefinitions brings stored up to the queue file, and returns the records that changed.
// What calls have done to a queue lasts until its entry changes, and a pause also after that.
func applyDefinitions(stored queueRecords, definitions map[string]*pb.Queue) queueRecords {
	if definitions == nil {
		return nil
	}
	changed, present := queueRecords{}, map[string]bool{}
	for number, record := range stored {
		present[record.ID] = true
		old, definition := record.Config, definitions[record.ID]
		switch {
		case definition == nil && record.Definition == nil, proto.Equal(definition, record.Definition):
			continue
		case definition == nil && record.ID == defaultQueue:
			record.Config = defaultConfig()
		case definition == nil:
			record.Config = proto.CloneOf(old)
			record.Config.State = pb.Queue_DISABLED
		default:
			record.Config = proto.CloneOf(definition)
		}
		if old.State == pb.Queue_PAUSED && record.Definition.GetState() != pb.Queue_PAUSED && record.Config.State == pb.Queue_RUNNING {
			record.Config.State = pb.Queue_PAUSED
		}
		record.Config.PurgeTime, record.Definition, changed[number] = old.PurgeTime, definition, record
	}
	for id, definition := range definitions {
		if !present[id] {
			record := &rows.Queue{ID: id, Config: definition, Definition: definition}
			stored[changed.add(record)] = record
		}
	}
	return changed
}

func defaultConfig() *pb.Queue {
	config, _ := rules.NewQueue(&pb.Queue{}, false) // the defaults are valid
	return config
}
