"""The published coefficients of each method. The number is the order of its dense output.

RK23           3  Bogacki and Shampine (1989)
rk4            3  Kutta (1901)
tsit5          4  Tsitouras (2011)
dopri5         4  Dormand and Prince (1980), Shampine (1986)
vern7          6  Verner (2010)
vern9          9  Verner (2010)
DOP853         7  Hairer, Nørsett and Wanner (1993)
rosenbrock23   2  Shampine and Reichelt (1997)
rodas4, Radau  3  Hairer and Wanner (1996)
rodas5p        4  Steinebach (2023)
kvaerno3       3  Kværnø (2004)
kvaerno5       4  Kværnø (2004)
"""
