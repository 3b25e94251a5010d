//! Keeping reservations on their nodes.
//!
//! The planner gives each reservation a *layout*, which is a list of *allotments*: room on definite
//! nodes for a definite time. Until an allotment is needed, its room is lent to *borrowers*. A grant
//! that cannot be taken back in time, a *pin*, starts only where the calendars leave it room.
//!
//! An allotment *opens* a grace period before it begins. From then on, if its jobs want it, its room
//! is withheld from others, and borrowers are preempted. A grant within it is *covered*, and is not
//! preempted until the allotment ends.
//!
//! `layouts` takes the planner's word and opens and closes allotments. In each pass, `matching` finds
//! cover for grants that already run, `serving` makes new ones, and `clearing` preempts. `fit` is the
//! test that everything else must pass, `survey` tells the planner what runs, and `outlook` answers
//! questions about when and why.

mod clearing;
mod fit;
mod invariants;
mod layouts;
mod matching;
mod outlook;
mod retiming;
mod serving;
mod survey;
