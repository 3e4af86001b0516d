"""`tracewake policy`: learn a policy from records, explain one, and check one for mistakes.

None of this judges anything by itself. Every answer comes from the judge's own `Rules`.
"""
