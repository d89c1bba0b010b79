// Package balance decides which server should hold each group. It is a pure
// function, and carrying out one plan leaves nothing for the next to undo.
package balance

import (
	"cmp"
	"slices"
)

const (
	// maxMoves bounds the moves of one plan that only even things out.
	maxMoves = 256
	// slackShare divides a count to give the excess over it that is not worth a move.
	slackShare = 10
	// minGap is the least difference in bytes between two servers that is worth an exchange.
	minGap = 1 << 30
)

// Group is something that one server holds.
type Group[S comparable] struct {
	Name string
	// The members of a Family are spread over all servers.
	Family string
	// Server is where it is, or is going. If that is not among the servers, the group needs one.
	Server S
	Size   int64
	// Born orders groups by age. A young one has the least cache to lose.
	Born int64
	// Fixed groups count, and do not move.
	Fixed bool
}

// Move sends a group to a server.
type Move[S comparable] struct {
	Group string
	To    S
}

// Plan returns the moves that give every group a server, and then even out the
// members of each family, the number of groups and their bytes, in that order.
func Plan[S comparable](servers []S, groups []Group[S]) []Move[S] {
	if len(servers) == 0 {
		return nil
	}
	p := planner{servers: make([]*server, len(servers)), budget: maxMoves}
	byID := map[S]*server{}
	for i, id := range servers {
		p.servers[i] = &server{index: i, families: map[string][]*member{}}
		byID[id] = p.servers[i]
	}
	members := make([]member, len(groups))
	var homeless []*member
	for i, g := range groups {
		m := &members[i]
		*m = member{family: g.Family, size: g.Size, born: g.Born, fixed: g.Fixed}
		if s := byID[g.Server]; s != nil {
			s.add(m)
		} else if !g.Fixed {
			homeless = append(homeless, m)
		}
	}
	p.house(homeless)
	p.spreadFamilies()
	p.evenCounts()
	p.evenBytes()
	var moves []Move[S]
	for i, m := range members {
		if m.server != nil && servers[m.server.index] != groups[i].Server {
			moves = append(moves, Move[S]{groups[i].Name, servers[m.server.index]})
		}
	}
	return moves
}

type member struct {
	family     string
	size, born int64
	fixed      bool
	server     *server
	// placed is set once the plan moves it anyway.
	placed bool
}

type server struct {
	index    int
	families map[string][]*member
	count    int
	bytes    int64
}

func (s *server) add(m *member) {
	m.server, s.families[m.family] = s, append(s.families[m.family], m)
	s.count, s.bytes = s.count+1, s.bytes+m.size
}

func (s *server) kin(family string) int { return len(s.families[family]) }

type planner struct {
	servers []*server
	budget  int
}

func (p *planner) move(m *member, to *server) {
	from := m.server
	from.families[m.family] = slices.DeleteFunc(from.families[m.family], func(other *member) bool { return other == m })
	from.count, from.bytes = from.count-1, from.bytes-m.size
	to.add(m)
	m.placed = true
	p.budget--
}

func byBurden(a, b *server) int {
	return cmp.Or(cmp.Compare(a.count, b.count), cmp.Compare(a.bytes, b.bytes))
}

func byKin(family string) func(a, b *server) int {
	return func(a, b *server) int { return cmp.Or(cmp.Compare(a.kin(family), b.kin(family)), byBurden(a, b)) }
}

// isUneven reports whether a move from the one count to the other is worth it.
func isUneven(most, least int) bool { return most-least > 1+least/slackShare }

func (p *planner) house(homeless []*member) {
	slices.SortStableFunc(homeless, func(a, b *member) int { return cmp.Compare(b.size, a.size) })
	for _, m := range homeless {
		slices.MinFunc(p.servers, byKin(m.family)).add(m)
		m.placed = true
	}
}

func (p *planner) spreadFamilies() {
	var crowded []string
	for _, s := range p.servers {
		for family, members := range s.families {
			if len(members) > 1 {
				crowded = append(crowded, family)
			}
		}
	}
	slices.Sort(crowded)
	for _, family := range slices.Compact(crowded) {
		for p.budget > 0 {
			from, to := slices.MaxFunc(p.servers, byKin(family)), slices.MinFunc(p.servers, byKin(family))
			if !isUneven(from.kin(family), to.kin(family)) || !p.moveBest(from.families[family], to) {
				break
			}
		}
	}
}

func (p *planner) evenCounts() {
	for p.budget > 0 {
		from, to := slices.MaxFunc(p.servers, byBurden), slices.MinFunc(p.servers, byBurden)
		if !isUneven(from.count, to.count) {
			return
		}
		// Moving these leaves their families as even as they were.
		var surplus []*member
		for family, members := range from.families {
			if len(members) > to.kin(family) {
				surplus = append(surplus, members...)
			}
		}
		if !p.moveBest(surplus, to) {
			return
		}
	}
}

// moveBest moves one of a server's members, and reports whether any could move.
func (p *planner) moveBest(candidates []*member, to *server) bool {
	var best *member
	// Sizes matter only in steps of minGap: below that, age decides.
	miss := func(m *member) int64 { return abs(m.server.bytes-to.bytes-2*m.size) / minGap }
	for _, m := range candidates {
		switch {
		case m.fixed:
		case best == nil, m.placed && !best.placed:
			best = m
		case m.placed == best.placed && cmp.Or(cmp.Compare(miss(m), miss(best)), cmp.Compare(best.born, m.born), cmp.Compare(m.family, best.family)) < 0:
			best = m
		}
	}
	if best != nil {
		p.move(best, to)
	}
	return best != nil
}

// evenBytes exchanges large members for small ones of the same family, which changes no count.
func (p *planner) evenBytes() {
	byBytes := func(a, b *server) int { return cmp.Compare(a.bytes, b.bytes) }
	for p.budget > 1 {
		heavy, light := slices.MaxFunc(p.servers, byBytes), slices.MinFunc(p.servers, byBytes)
		gap := heavy.bytes - light.bytes
		if gap < max(minGap, light.bytes/2) {
			return
		}
		var large, small *member
		least := gap * 3 / 4 // an exchange must close a quarter of the gap
		for family, members := range heavy.families {
			other := smallest(light.families[family])
			for _, m := range members {
				if m.fixed || other == nil {
					continue
				}
				if left := abs(gap - 2*(m.size-other.size)); left < least || left == least && large != nil && family < large.family {
					large, small, least = m, other, left
				}
			}
		}
		if large == nil {
			return
		}
		p.move(large, light)
		p.move(small, heavy)
	}
}

// smallest returns nil if none of the members can move.
func smallest(members []*member) (least *member) {
	for _, m := range members {
		if !m.fixed && (least == nil || m.size < least.size) {
			least = m
		}
	}
	return least
}

func abs(n int64) int64 { return max(n, -n) }
