package store

func BackendOf(s *Store) Backend { return s.backend }

var ReadSegment = readSegment
