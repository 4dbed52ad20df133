"""Every tuning constant of the search. Gaps and tolerances are in units of log-likelihood."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunLimits:
    """The arguments of `maximize_trust_region` that end a run."""

    tolerance: float
    max_iterations: int
    skip_final_evaluation: bool = False
    stall_tolerance: float = 0


@dataclass(frozen=True, kw_only=True)
class ExplorationOptions:
    """The runs of steps 2 to 4, which only have to rank their optima."""

    # A batch lasts as long as its slowest run, which is usually on a ridge. Beyond this iteration
    # limit, further starts find more maxima in the same time.
    limits: RunLimits = RunLimits(1e-3, 30, skip_final_evaluation=True)
    # Optima that differ by less than this count as one. It is ten times the runs' tolerance.
    duplicate_gap: float = 0.01
    # An optimum within this gap of the best could overtake it on other rows or in a larger model.
    competing_gap: float = 15
    # How many optima of a submodel, the best included, are passed on.
    max_competing_optima: int = 4
    # A run stops above this degeneracy score, since it is approaching a degenerate density.
    max_score: float = 1
    # Only a point below this score may prune other runs, since a degenerate point ranks last.
    max_incumbent_score: float = -1
    # An iteration of one run costs `term_count * (relative_cost + size**2 / hessian_divisor)`.
    # The Hessian's matrix products take as long as a closed-form kernel at this squared size.
    hessian_divisor: float = 600
    # Most runs converge within this many evaluations, and the others follow ridges.
    racing_start: int = 12
    # From then on a batch keeps only as many of its leading runs as cost this much per iteration.
    racing_budget: float = 1e6


@dataclass(frozen=True, kw_only=True)
class StartOptions:
    """The start generators. Scales are standard deviations in preconditioned coordinates."""

    # The names of generators to omit, which measures what each contributes.
    disabled_generators: frozenset[str] = frozenset()
    # How many of the baseline's initial values start a submodel that has no effects or no children.
    initial_value_count: int = 3
    # A baseline with more initial values than this has no reliable one. Its best few may be one
    # curve in several parameterizations, so it gets the extended count.
    max_reliable_initial_values: int = 8
    extended_initial_value_count: int = 20
    # Random perturbations cycle through these scales, so that each batch covers several distances.
    narrow_scales: tuple[float, ...] = (0.5, 1, 2)
    wide_scales: tuple[float, ...] = (1, 2, 3)
    # The perturbations of the baseline's parameters are smaller than the effects' by these factors.
    narrow_baseline_factor: float = 0.6
    wide_baseline_factor: float = 0.8
    # One in this many random starts is centered on the incumbent, and not on an initial value.
    incumbent_period: int = 4
    # Beyond this many effects their perturbations shrink, so that a row moves no further in total.
    max_full_scale_effects: int = 6
    # How often the perturbation of a non-monotone spline is halved before it is used regardless.
    max_step_halvings: int = 4
    # Among more design columns than this, a random step rarely isolates one column's effects.
    many_columns: int = 10
    # Single-column starts then follow if the runs have found more distinct optima than this.
    many_optima: int = 4
    # They cost one run each, so only this many of the strongest columns get one.
    max_single_column_starts: int = 16
    single_column_scale: float = 2


@dataclass(frozen=True, kw_only=True)
class RestartOptions:
    """Step 3, the random starts of the full model."""

    # The tolerance on `w (w + 1) / (n (n - 1))`, the expected fraction of starts that would lead
    # to an unseen optimum, is this many times the events per coefficient. Weakly identified models
    # have the most maxima and the smallest basins of attraction, and cost the least to search.
    tolerance_per_event: float = 2e-4
    # The bounds on the number of random starts that the stopping rule can demand.
    min_starts: int = 2
    max_starts: int = 128
    # The minimum for AH and AO, for a reference profile outside the data and for a baseline without
    # a reliable initial value. They can have a distant maximum on data of any size.
    min_distant_starts: int = 16
    # Restarts end once their iterations have cost this much, about two seconds, for each distinct
    # optimum that they have found, up to the following number.
    evaluation_budget: float = 1e7
    max_budgeted_optima: int = 4

    # The iterations of a typical run, which converts the remaining budget to a number of starts.
    iterations_per_start: int = 20


@dataclass(frozen=True, kw_only=True)
class PromotionOptions:
    """Step 4, which carries optima from a subsample to more rows."""

    # The log-likelihood that one parameter can gain by overfitting: 0.5 on average at a regular
    # maximum, but several units on a ridge.
    max_overfit_per_parameter: float = 4
    # Ranking an optimum again costs one pass over the larger sample.
    max_reevaluated_optima: int = 30
    # The optima that are carried besides the best. Each costs one run on the larger sample.
    max_alternatives: int = 3
    # A boundary submodel within this gap, about three standard errors, may hold the maximum.
    boundary_gap: float = 5
    # Two optima share a basin of attraction if the quadratic model at the higher one predicts their
    # gap to within this factor and this additive tolerance.
    basin_gap_factor: float = 2
    basin_gap_tolerance: float = 5
    # A degenerate optimum is shrunk toward an initial value in this many equal steps.
    shrinkage_step_count: int = 20
    # While the likelihood is undefined there, these fractions of the remaining distance are tried.
    backtracking_fractions: tuple[float, ...] = (0, 0.05, 0.15, 0.3, 0.45, 0.6, 0.8, 1)


@dataclass(frozen=True, kw_only=True)
class RefinementOptions:
    """Step 5, which yields the reported estimate."""

    # An unconverged run is restarted in rounds, and a ridge is judged by the last round's gain.
    limits: RunLimits = RunLimits(1e-10, 75, stall_tolerance=1e-5)
    max_rounds: int = 4
    # A round that changes the value by less than this has reached the ridge's supremum.
    min_round_improvement: float = 1e-4
    # A last round that improves by more than this is still diverging.
    diverging_round_improvement: float = 0.5
    # A secondary maximum must be regular, and a run near a regular maximum converges quickly.
    secondary_limits: RunLimits = RunLimits(1e-10, 20)

    # Refinement could make a candidate the best if it is within this gap of the best. An
    # unconverged run may still be on a ridge, and so can improve by more.
    converged_shortlist_gap: float = 0.05
    unconverged_shortlist_gap: float = 1
    # Each shortlisted candidate costs a full-precision run. Those on a boundary are exempt.
    max_shortlist_length: int = 4
    # How many lower maxima are refined when the shortlisted candidates prove degenerate.
    max_fallbacks: int = 12
    # Candidates closer than this in preconditioned coordinates would refine to the same optimum.
    duplicate_distance: float = 0.1
    # Refined values within these tolerances of the highest are tied. The relative one covers
    # rounding error in a large log-likelihood.
    tie_absolute_tolerance: float = 1e-6
    tie_relative_tolerance: float = 1e-12

    # A degenerate candidate is continued in stages, up to these degeneracy scores. Each allows a
    # baseline exp(3), or about 20, times sharper than the previous one.
    stage_score_limits: tuple[float, ...] = (4, 7, 10, 13, 16)
    # A stage needs only its improvement, so its tolerance is loose.
    stage_limits: RunLimits = RunLimits(1e-6, 100, stall_tolerance=1e-4)
    # Stages above this score run only while the improvements are decaying but not yet negligible.
    max_unconditional_stage_score: float = 10
    # Improvements are decaying if each is smaller than the previous one by this factor.
    min_improvement_decay: float = 3
    # A stage that improves by no more than this shows a bounded likelihood. A point mass improves
    # by about 3 per event in every stage.
    max_bounded_improvement: float = 0.1


@dataclass(frozen=True, kw_only=True)
class FrailtySearchOptions:
    """The search of a likelihood that is integrated over groups."""

    # The runs with frailty only rank the candidates.
    limits: RunLimits = RunLimits(1e-5, 100, skip_final_evaluation=True)
    # A run that takes the log of the frailty variance below this is converging to no frailty.
    negligible_log_variance: float = -13
    # The log variance starts this much further from its boundary than other parameters do.
    start_offset: float = 1
    # How many optima of the model without frailty, besides its best, each start a run.
    max_alternative_starts: int = 2
    # The model without frailty stays a candidate unless a run improves on it by this much.
    decisive_improvement: float = 1
    # A quadrature has converged when the next order changes the log-likelihood by less than this.
    quadrature_tolerance: float = 1e-6
    # The same where nodes cost far more: for several random effects and the stable distribution.
    expensive_quadrature_tolerance: float = 1e-4
    # Errors add up over groups, so above this many the tolerance grows in proportion.
    groups_per_tolerance: int = 1000
    # A change of `duplicate_gap` per this many groups may have reordered the optima.
    groups_per_ranking_tolerance: int = 30


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """The constants of each step of the search."""

    # Step 1. A model that has not converged within these limits gets the other steps.
    unimodal_limits: RunLimits = RunLimits(1e-10, 100)
    # Its run on a subsample only supplies the start for all rows, so it is short.
    unimodal_subsample_limits: RunLimits = RunLimits(0.01, 30, skip_final_evaluation=True)
    exploration: ExplorationOptions = ExplorationOptions()
    starts: StartOptions = StartOptions()
    restarts: RestartOptions = RestartOptions()
    promotion: PromotionOptions = PromotionOptions()
    refinement: RefinementOptions = RefinementOptions()
    frailty: FrailtySearchOptions = FrailtySearchOptions()


DEFAULT_SEARCH_OPTIONS = SearchOptions()
